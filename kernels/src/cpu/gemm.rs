//! Matrix products on the CPU: cutting them into blocks that fit the caches, and sharing those among threads.

pub(crate) use super::operands::{Left, Packed, Right, Shape};
use super::{
    Isa, Scratch, amx,
    tile::{PANEL, TALL_ROWS, TILE_COLUMNS, TILE_ROWS, Tile, Words, prefetch},
};
use rayon::prelude::*;
use std::ops::Range;

/// Multiplications worth handing to another thread.
const TASK_PRODUCTS: usize = 1 << 18;
/// The depth of one panel that fits the first-level cache as f32, beside the rows that pass it.
const STAGED_DEPTH: usize = 384;
/// Up to this many rows, reading B is the cost, and staging it would only add to that.
const FEW_ROWS: usize = 2 * TILE_ROWS;

/// With wide registers, the steps that are summed there before they are added to C.
const F32_STEPS: usize = 256;
const PAIR_STEPS: usize = 768;
/// The rows that pass a transposed block between two fetches of the next. They fill whole tiles of each kind.
const ROWS_BETWEEN_FETCHES: usize = 96;
/// How many cache lines ahead a tall tile fetches its weights.
const STREAM_LINES: usize = 96;

/// Where a product goes: `c = alpha * a * b`, plus `c` if `add`.
pub(crate) struct Target<'a> {
    pub c: &'a mut [f32],
    pub shape: Shape,
    pub alpha: f32,
    pub add: bool,
}

/// A whole product: the first tile, and the way from it to the others.
struct Product<'b> {
    first: Tile,
    batch: usize,
    batch_strides: [usize; 3],
    is_tall: bool,
    /// If B is this matrix's transpose, each task makes its own block of that.
    transposed: Option<&'b Packed>,
}

// SAFETY: tasks write disjoint tiles of C, and only read A and B.
unsafe impl Sync for Product<'_> {}

impl<'b> Product<'b> {
    /// `b` is [batch, panel, step] strides, and is valid for whole panels.
    fn new(words: Words, (a, a_shape): (&[f32], Shape), b: *const f32, b_strides: [usize; 3], to: Target) -> Self {
        let ([batch, rows, columns], [c_batch, c_row, c_column]) = (to.shape.sizes, to.shape.strides);
        assert!(a_shape.fits(a.len()) && to.shape.fits(to.c.len()) && a_shape.sizes[..2] == [batch, rows]);
        assert!((c_column == 1 || columns == 1) && (c_row >= columns || rows == 1));
        let first = Tile {
            words,
            rows,
            columns,
            steps: a_shape.sizes[2] / if words == Words::PairsInB { 2 } else { 1 },
            a: a.as_ptr(),
            a_row: a_shape.strides[1],
            a_step: if words == Words::PairsInB { 2 } else { a_shape.strides[2] },
            b,
            b_panel: b_strides[1],
            b_step: b_strides[2],
            c: to.c.as_mut_ptr(),
            c_row,
            alpha: to.alpha,
            add: to.add,
            upcoming: [b; 2],
        };
        let batch_strides = [a_shape.strides[0], b_strides[0], c_batch];
        Self { first, batch, batch_strides, is_tall: false, transposed: None }
    }

    fn packed(a: &Left, right: Right<'b>, to: Target) -> Self {
        let columns = to.shape.sizes[2];
        let (b, sizes, transposed) = match right {
            Right::AsPacked(b) => (b, [1, a.depth, columns], None),
            Right::Transposed(b) => (b, [1, columns, a.depth], Some(b)),
        };
        assert!(b.sizes == sizes && (b.pairs || !a.pairs));
        let (words, depth) = match (a.pairs, b.pairs) {
            (true, _) => (Words::PairsInBoth, a.row_words()),
            (false, true) => (Words::PairsInB, a.row_words()),
            (false, false) => (Words::F32, a.depth),
        };
        let strides = if a.is_tall { [0, 1, TALL_ROWS] } else { [0, a.row_words(), 1] };
        let shape = Shape { sizes: [1, a.rows, depth], strides };
        let product =
            Self::new(words, (a.words(), shape), b.words().as_ptr().cast(), [0, b.steps() * PANEL, PANEL], to);
        Self { is_tall: a.is_tall, transposed, ..product }
    }

    /// A task does its part of `next` too, while that part of C is in cache.
    fn run(&self, isa: Isa, next: Option<&Self>) {
        let Tile { rows, columns, steps, .. } = self.first;
        let task_rows = self.task_rows(isa);
        let (across, down) = (columns.div_ceil(TILE_COLUMNS), rows.div_ceil(task_rows));
        let products = rows.min(task_rows) * columns.min(TILE_COLUMNS) * steps;
        (0..self.batch * down * across).into_par_iter().with_min_len(TASK_PRODUCTS.div_ceil(products)).for_each(
            |task| {
                let (top, left) = (task / across % down * task_rows, task % across * TILE_COLUMNS);
                for product in [self].into_iter().chain(next) {
                    let block = product.block(task / (across * down), top..rows.min(top + task_rows), left);
                    // SAFETY: `new` checked A and C against their shapes, and its callers B.
                    match product.transposed {
                        Some(packed) => unsafe { product.multiply_transposed(isa, block, packed, left) },
                        None => unsafe { product.multiply(isa, block) },
                    }
                }
            },
        );
    }

    /// A task's rows of A fit the second-level cache.
    fn task_rows(&self, isa: Isa) -> usize {
        // Narrow products share out rows more finely.
        if self.first.columns <= TILE_COLUMNS {
            return if isa.has_tile_registers() { 32 } else { 36 };
        }
        // Each task transposes its block anew, so there as many rows stream past that as leave all threads busy.
        if self.transposed.is_some() {
            let across = self.first.columns.div_ceil(TILE_COLUMNS);
            return 768 / (4 * rayon::current_num_threads()).div_ceil(across).min(4);
        }
        if isa.is_wide() { 192 } else { 96 }
    }

    unsafe fn multiply(&self, isa: Isa, block: Tile) {
        let way = if block.takes_tile_registers(isa) {
            amx::multiply
        } else if self.is_tall {
            by_tall_tiles
        } else if isa.is_wide() {
            by_tiles
        } else {
            by_panels
        };
        unsafe { way(isa, block) }
    }

    /// `block` starts at that `column` of the transpose. Its own B is not read.
    unsafe fn multiply_transposed(&self, isa: Isa, block: Tile, packed: &Packed, column: usize) {
        let most = PAIR_STEPS.min(block.steps.next_multiple_of(PANEL));
        let mut transposed = Scratch::new(most * TILE_COLUMNS);
        for first in (0..block.steps).step_by(most) {
            let part = block.with_steps(first, most);
            let end = first + part.steps;
            packed.transpose_into(isa, &mut transposed, column, first..end);
            let part = Tile { b: transposed.as_ptr(), b_panel: part.steps.next_multiple_of(PANEL) * PANEL, ..part };

            // The source is not contiguous, so the processor would not fetch it ahead by itself.
            let mut upcoming = match end < block.steps {
                true => packed.sources(column, end..end + most),
                false => packed.sources(column + TILE_COLUMNS, 0..most),
            }
            .flatten();
            let lines_to_fetch = (most * TILE_COLUMNS / PANEL).div_ceil(part.rows.div_ceil(ROWS_BETWEEN_FETCHES));
            for rows in part.by_rows(ROWS_BETWEEN_FETCHES) {
                upcoming.by_ref().take(lines_to_fetch).for_each(|line| prefetch(line.as_ptr()));
                unsafe { self.multiply(isa, rows) };
            }
        }
    }

    /// Some rows, at most a tile's columns, and the whole depth.
    fn block(&self, matrix: usize, rows: Range<usize>, column: usize) -> Tile {
        let (t, [a, b, c]) = (&self.first, self.batch_strides.map(|stride| matrix * stride));
        Tile {
            rows: rows.len(),
            columns: TILE_COLUMNS.min(t.columns - column),
            a: t.a.wrapping_add(a + rows.start * t.a_row),
            b: t.b.wrapping_add(b + column / PANEL * t.b_panel),
            c: t.c.wrapping_add(c + rows.start * t.c_row + column),
            ..*t
        }
    }
}

impl Tile {
    fn with_steps(self, first: usize, most: usize) -> Self {
        let (a, b) = (self.a.wrapping_add(first * self.a_step), self.b.wrapping_add(first * self.b_step));
        Self { steps: most.min(self.steps - first), a, b, add: self.add || first > 0, ..self }
    }

    fn with_panel(self, panel: usize) -> Self {
        let (b, c) = (self.b.wrapping_add(panel * self.b_panel), self.c.wrapping_add(panel * PANEL));
        Self { columns: self.columns.saturating_sub(panel * PANEL).min(PANEL), b, c, ..self }
    }

    fn takes_tile_registers(&self, isa: Isa) -> bool {
        self.words == Words::PairsInBoth && isa.has_tile_registers()
    }

    fn by_rows(self, most: usize) -> impl Iterator<Item = Self> {
        (0..self.rows).step_by(most).map(move |row| {
            let (a, c) = (self.a.wrapping_add(row * self.a_row), self.c.wrapping_add(row * self.c_row));
            Self { rows: most.min(self.rows - row), a, c, ..self }
        })
    }
}

/// For 32 wide registers: B's block stays in the second-level cache while the rows pass it.
unsafe fn by_tiles(isa: Isa, block: Tile) {
    let most = if block.words == Words::F32 { F32_STEPS } else { PAIR_STEPS };
    for first in (0..block.steps).step_by(most) {
        let part = block.with_steps(first, most);
        // Past this block's depth comes the next block.
        let next = if first + most < block.steps { block.with_steps(first + most, most) } else { block.with_panel(4) };
        let tiles = part.rows.div_ceil(TILE_ROWS);
        for (index, tile) in part.by_rows(TILE_ROWS).enumerate() {
            // The first tiles share out the next part's four panels.
            let fetch = |panel: usize| if panel < 4 { next.with_panel(panel).b } else { part.b };
            let upcoming = [fetch(index), fetch(tiles + index)];
            unsafe { Tile { upcoming, ..tile }.run(isa) };
        }
    }
}

/// For a few more rows than a tile has. B is read once, at an even pace, so that memory and arithmetic overlap.
/// The sums are in the order of `by_tiles`.
unsafe fn by_tall_tiles(isa: Isa, block: Tile) {
    let panels = block.tall_panels();
    for panel in (0..block.columns.div_ceil(PANEL)).step_by(panels) {
        let columns = (block.columns - panel * PANEL).min(panels * PANEL);
        for first in (0..block.steps).step_by(PAIR_STEPS) {
            let tile = Tile { columns, ..block.with_panel(panel).with_steps(first, PAIR_STEPS) };
            let ahead = tile.b.wrapping_add(STREAM_LINES * PANEL);
            unsafe { Tile { upcoming: [ahead, ahead.wrapping_add(tile.b_panel)], ..tile }.run(isa) };
        }
    }
}

/// For 16 registers, where widening bf16 takes turns from the multiplications: one panel at a time is staged as f32
/// in the first-level cache, for all the rows. Few rows skip that, and sum in the same order.
unsafe fn by_panels(isa: Isa, block: Tile) {
    let per_step = if block.words == Words::PairsInB { 2 } else { 1 };
    let parts = (block.steps * per_step).div_ceil(STAGED_DEPTH);
    let (most, panels) = (block.steps.div_ceil(parts), block.columns.div_ceil(PANEL));
    let few = block.rows <= FEW_ROWS;
    // Few rows go through B in memory order; many keep their part of A in cache. Past the end is the next block.
    let piece = |index: usize| {
        let (part, panel) = match (few, index < parts * panels) {
            (false, true) => (index / panels, index % panels),
            _ => (index % parts, index / parts),
        };
        block.with_panel(panel).with_steps(part * most, most)
    };
    let mut staged = Scratch::new(STAGED_DEPTH * PANEL);
    for index in 0..parts * panels {
        let (mut piece, next) = (piece(index), piece(index + 1));
        if few {
            piece.by_rows(TILE_ROWS).for_each(|tile| unsafe { Tile { upcoming: [next.b; 2], ..tile }.run(isa) });
            continue;
        }
        if piece.words == Words::PairsInB || piece.b_step != PANEL {
            piece = unsafe { stage(isa, piece, &mut staged) };
        }
        let share = next.steps.div_ceil(piece.rows.div_ceil(TILE_ROWS));
        for (index, tile) in piece.by_rows(TILE_ROWS).enumerate() {
            (index * share..(index + 1) * share).for_each(|step| prefetch(next.b.wrapping_add(step * next.b_step)));
            unsafe { tile.run(isa) };
        }
    }
}

/// The same product, from a copy of its panel that is f32 and contiguous.
unsafe fn stage(isa: Isa, piece: Tile, staged: &mut [f32]) -> Tile {
    let (lines, _) = staged.as_chunks_mut::<PANEL>();
    let line = |step: usize| unsafe { piece.b.add(step * piece.b_step).cast::<[f32; PANEL]>().read() };
    if piece.words != Words::PairsInB {
        lines[..piece.steps].iter_mut().enumerate().for_each(|(step, out)| *out = line(step));
        return Tile { b: staged.as_ptr(), b_step: PANEL, ..piece };
    }
    isa.vectorised(
        #[inline(always)]
        || {
            for (step, out) in lines[..2 * piece.steps].as_chunks_mut::<2>().0.iter_mut().enumerate() {
                // The barrier keeps the compiler from vectorising across steps instead of lanes.
                let (pairs, [first, second]) = (line(step), std::hint::black_box(out));
                for lane in 0..PANEL {
                    first[lane] = f32::from_bits(pairs[lane].to_bits() << 16);
                    second[lane] = f32::from_bits(pairs[lane].to_bits() & 0xffff_0000);
                }
            }
        },
    );
    Tile { words: Words::F32, steps: 2 * piece.steps, a_step: 1, b: staged.as_ptr(), b_step: PANEL, ..piece }
}

pub(crate) fn multiply(isa: Isa, a: (&[f32], Shape), (b, shape): (&[f32], Shape), to: Target) {
    assert!(shape.fits(b.len()) && shape.sizes == [to.shape.sizes[0], a.1.sizes[2], to.shape.sizes[2]]);
    let [batch, depth, columns] = shape.sizes;
    if shape.strides[2] == 1 && columns.is_multiple_of(PANEL) {
        return Product::new(Words::F32, a, b.as_ptr(), [shape.strides[0], PANEL, shape.strides[1]], to).run(isa, None);
    }
    let panels = columns.div_ceil(PANEL);
    let mut packed = Scratch::new(batch * panels * depth * PANEL);
    isa.rows(&mut packed, depth * PANEL, depth * PANEL, |index, panel| {
        let (first, panel) = (index % panels * PANEL, panel.as_chunks_mut::<PANEL>().0);
        let b = &b[index / panels * shape.strides[0] + first * shape.strides[2]..];
        for (step, line) in panel.iter_mut().enumerate() {
            let value = |lane: usize| b[step * shape.strides[1] + lane * shape.strides[2]];
            *line = std::array::from_fn(|lane| if first + lane < columns { value(lane) } else { 0.0 });
        }
    });
    Product::new(Words::F32, a, packed.as_ptr(), [panels * depth * PANEL, depth * PANEL, PANEL], to).run(isa, None);
}

/// A small product, on the calling thread. B's lines are `b_step` words apart, and hold whole panels.
pub(crate) fn multiply_lines(isa: Isa, pairs: bool, a: (&[f32], Shape), (b, b_step): (&[f32], usize), to: Target) {
    let [_, rows, columns] = to.shape.sizes;
    let b_shape = Shape { sizes: [1, a.1.sizes[2], columns.next_multiple_of(PANEL)], strides: [0, b_step, 1] };
    assert!(b_shape.fits(b.len()) && (!pairs || isa.has_bf16()));
    let words = if pairs { Words::PairsInBoth } else { Words::F32 };
    let product = Product::new(words, a, b.as_ptr(), [0, PANEL, b_step], to);
    for column in (0..columns).step_by(TILE_COLUMNS) {
        let block = product.block(0, 0..rows, column);
        // SAFETY: `new` checked A and C against their shapes, and B is checked above.
        if block.takes_tile_registers(isa) {
            unsafe { amx::multiply(isa, block) };
        } else {
            block.by_rows(TILE_ROWS).for_each(|tile| unsafe { tile.run(isa) });
        }
    }
}

/// `a * b`, plus `next`'s product if there is one.
pub(crate) fn multiply_packed(isa: Isa, (a, b): (&Left, Right), next: Option<(&Left, &Packed)>, to: Target) {
    let shape = to.shape;
    let next = next
        .map(|(a, b)| Product::packed(a, Right::AsPacked(b), Target { c: to.c, shape, alpha: to.alpha, add: true }));
    let first = Product::packed(a, b, to);
    // Both must write through one pointer.
    first.run(isa, next.map(|next| Product { first: Tile { c: first.first.c, ..next.first }, ..next }).as_ref());
}
