//! Products of bf16 pairs on the tile registers of Intel's AMX, 32 rows by 32 columns at a time.
//!
//! A sum has the same terms in the same order wherever its row lies, so rows do not depend on their batch.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{
    Isa, Level, Scratch,
    tile::{PANEL, TILE_COLUMNS, Tile, prefetch},
    tile_registers::{Imitated, Registers, SIDE},
};

/// The four registers of sums cover a square of this side.
const SQUARE: usize = 2 * SIDE;

/// The first four registers hold the sums.
const UPPER_ROWS: usize = 4;
const LOWER_ROWS: usize = 5;
const LEFT_PANEL: usize = 6;
const RIGHT_PANEL: usize = 7;

/// Rows that a register can load: 16 of them, with a multiple of 16 words in each.
#[derive(Clone, Copy)]
struct Strip {
    first: *const f32,
    stride: usize,
}

/// A block, and copies of those parts of its operands that do not fill a register.
struct Padded {
    block: Tile,
    /// So many of A's rows are read where they lie.
    rows_in_place: usize,
    other_rows: Scratch,
    /// Of B, [16 steps, 64 columns], if the depth is no multiple of 16.
    last_steps: Scratch,
}

impl Padded {
    #[inline(always)]
    unsafe fn new(block: Tile) -> Self {
        let extra_steps = block.steps % SIDE;
        let rows_in_place = if block.a_step == 1 && extra_steps == 0 { block.rows / SIDE * SIDE } else { 0 };

        // Padding along the depth enters the sums, and so is 0. Rows past the last may hold anything.
        let width = block.steps.next_multiple_of(SIDE);
        let mut other_rows = Scratch::new((block.rows - rows_in_place).next_multiple_of(SIDE) * width);
        for (row, copy) in (rows_in_place..block.rows).zip(other_rows.chunks_mut(width)) {
            let source = block.a.add(row * block.a_row);
            let (words, padding) = copy.split_at_mut(block.steps);
            if block.a_step == 1 {
                words.copy_from_slice(std::slice::from_raw_parts(source, block.steps));
            } else {
                words.iter_mut().enumerate().for_each(|(step, word)| *word = *source.add(step * block.a_step));
            }
            padding.fill(0.0);
        }

        let mut last_steps = Scratch::new(if extra_steps > 0 { SIDE * TILE_COLUMNS } else { 0 });
        last_steps.fill(0.0);
        for (step, copy) in (block.steps - extra_steps..block.steps).zip(last_steps.chunks_mut(TILE_COLUMNS)) {
            for (panel, line) in copy.chunks_mut(PANEL).enumerate().take(block.columns.div_ceil(PANEL)) {
                let source = block.b.add(step * block.b_step + panel * block.b_panel);
                line.copy_from_slice(std::slice::from_raw_parts(source, PANEL));
            }
        }
        Self { block, rows_in_place, other_rows, last_steps }
    }

    #[inline(always)]
    fn rows(&self, row: usize, step: usize) -> Strip {
        if row < self.rows_in_place {
            let stride = self.block.a_row;
            return Strip { first: self.block.a.wrapping_add(row * stride + step), stride };
        }
        let stride = self.block.steps.next_multiple_of(SIDE);
        Strip { first: self.other_rows.as_ptr().wrapping_add((row - self.rows_in_place) * stride + step), stride }
    }

    #[inline(always)]
    fn panel(&self, column: usize, step: usize) -> Strip {
        let Tile { b, b_step, b_panel, steps, .. } = self.block;
        if step + SIDE <= steps {
            return Strip { first: b.wrapping_add(column / PANEL * b_panel + step * b_step), stride: b_step };
        }
        Strip { first: self.last_steps.as_ptr().wrapping_add(column), stride: TILE_COLUMNS }
    }
}

#[inline(always)]
unsafe fn load<const REGISTER: usize>(registers: &mut impl Registers, strip: Strip) {
    registers.load::<REGISTER>(strip.first, strip.stride);
}

/// Sums the square at `row` and `column` over the whole depth. `between_steps` runs once for every 16 steps.
#[inline(always)]
unsafe fn sum_square(
    registers: &mut impl Registers,
    padded: &Padded,
    [row, column]: [usize; 2],
    sums: &mut [f32],
    mut between_steps: impl FnMut(),
) {
    let has_lower = row + SIDE < padded.block.rows;
    let has_right = column + SIDE < padded.block.columns;
    registers.clear_sums();
    for step in (0..padded.block.steps).step_by(SIDE) {
        between_steps();
        load::<UPPER_ROWS>(registers, padded.rows(row, step));
        load::<LEFT_PANEL>(registers, padded.panel(column, step));
        registers.add_product::<0, UPPER_ROWS, LEFT_PANEL>();
        if has_right {
            load::<RIGHT_PANEL>(registers, padded.panel(column + SIDE, step));
            registers.add_product::<1, UPPER_ROWS, RIGHT_PANEL>();
        }
        if has_lower {
            load::<LOWER_ROWS>(registers, padded.rows(row + SIDE, step));
            registers.add_product::<2, LOWER_ROWS, LEFT_PANEL>();
        }
        if has_lower && has_right {
            registers.add_product::<3, LOWER_ROWS, RIGHT_PANEL>();
        }
    }
    let sums = sums[..SQUARE * SQUARE].as_mut_ptr();
    registers.store::<0>(sums, SQUARE);
    registers.store::<1>(sums.add(SIDE), SQUARE);
    if has_lower {
        registers.store::<2>(sums.add(SIDE * SQUARE), SQUARE);
        registers.store::<3>(sums.add(SIDE * SQUARE + SIDE), SQUARE);
    }
}

#[inline(always)]
unsafe fn write_square(block: &Tile, [row, column]: [usize; 2], sums: &[f32]) {
    let columns = SQUARE.min(block.columns - column);
    for (row, sums) in (row..block.rows).zip(sums.chunks(SQUARE)) {
        let c = std::slice::from_raw_parts_mut(block.c.add(row * block.c_row + column), columns);
        // With a length that is known, the loop becomes two vector instructions.
        match c.first_chunk_mut::<SQUARE>() {
            Some(whole) => write_row(block, whole, sums),
            None => write_row(block, c, sums),
        }
    }
}

#[inline(always)]
fn write_row(block: &Tile, c: &mut [f32], sums: &[f32]) {
    let sums = &sums[..c.len()];
    if block.add {
        c.iter_mut().zip(sums).for_each(|(c, sum)| *c += block.alpha * sum);
    } else {
        c.iter_mut().zip(sums).for_each(|(c, sum)| *c = block.alpha * sum);
    }
}

#[inline(always)]
unsafe fn by_squares(registers: &mut impl Registers, block: Tile) {
    let padded = Padded::new(block);
    let mut sums = Scratch::new(SQUARE * SQUARE);
    // In packed weights the next two panels follow these. The passes down the rows share out their fetching.
    let lines_to_fetch = if block.b_step == PANEL { SQUARE.div_ceil(block.rows.div_ceil(SQUARE)) } else { 0 };
    for column in (0..block.columns).step_by(SQUARE) {
        let mut upcoming = block.b.wrapping_add((column + SQUARE) / PANEL * block.b_panel);
        for row in (0..block.rows).step_by(SQUARE) {
            sum_square(registers, &padded, [row, column], &mut sums, || {
                for _ in 0..lines_to_fetch {
                    prefetch(upcoming);
                    upcoming = upcoming.wrapping_add(PANEL);
                }
            });
            write_square(&block, [row, column], &sums);
        }
    }
}

/// Takes any number of rows, and at most a tile's columns.
///
/// # Safety
/// As for `Tile::run`. Both operands hold bf16 pairs.
pub(super) unsafe fn multiply(isa: Isa, block: Tile) {
    match isa.0 {
        #[cfg(target_arch = "x86_64")]
        Level::Amx => isa.vectorised(
            #[inline(always)]
            || by_squares(&mut super::tile_registers::Real::configured(), block),
        ),
        _ => by_squares(&mut Imitated::default(), block),
    }
}
