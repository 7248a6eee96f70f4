//! Matrix products on the CPU: packing the right operand, and sharing tiles among threads.

use super::{
    Isa, Level,
    math::bf16_bits,
    tile::{PANEL, TILE_COLUMNS, TILE_ROWS, Tile, Words},
};
use rayon::prelude::*;

/// Rows in one thread's task: with its columns of B, a task fits the second-level cache.
const TASK_ROWS: usize = 32 * TILE_ROWS;
/// Multiplications worth handing to another thread.
const TASK_PRODUCTS: usize = 1 << 18;

/// A batch of strided matrices.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// Batch, rows, columns.
    pub sizes: [usize; 3],
    pub strides: [usize; 3],
}

impl Shape {
    pub(crate) fn dense(rows: usize, columns: usize) -> Self {
        Self { sizes: [1, rows, columns], strides: [0, columns, 1] }
    }

    pub(crate) fn transposed(self) -> Self {
        let swap = |[batch, rows, columns]: [usize; 3]| [batch, columns, rows];
        Self { sizes: swap(self.sizes), strides: swap(self.strides) }
    }

    fn fits(&self, length: usize) -> bool {
        !self.sizes.contains(&0) && (0..3).map(|i| (self.sizes[i] - 1) * self.strides[i]).sum::<usize>() < length
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; PANEL]);

/// Right operands as [batch][panel][step] lines of 16 columns, padded with zeros.
pub(crate) struct Packed {
    lines: Vec<Line>,
    sizes: [usize; 3],
    pairs: bool,
}

impl Packed {
    fn new(shape: Shape, pairs: bool, word: impl Fn(usize, usize) -> f32 + Sync) -> Self {
        let [batch, depth, columns] = shape.sizes;
        let (steps, panels) = (if pairs { depth.div_ceil(2) } else { depth }, columns.div_ceil(PANEL));
        let mut lines = vec![Line([0.0; PANEL]); batch * panels * steps];
        lines.par_chunks_mut(steps).enumerate().with_min_len(512usize.div_ceil(steps)).for_each(|(index, panel)| {
            let first = index % panels * PANEL;
            let start = index / panels * shape.strides[0] + first * shape.strides[2];
            for (step, line) in panel.iter_mut().enumerate() {
                for (lane, out) in line.0.iter_mut().enumerate().take(columns - first) {
                    *out = word(start + lane * shape.strides[2], step);
                }
            }
        });
        Self { lines, sizes: shape.sizes, pairs }
    }

    pub(crate) fn from_f32(b: &[f32], shape: Shape) -> Self {
        Self::new(shape, false, |column, k| b[column + k * shape.strides[1]])
    }

    /// Two steps along k share a word, as the bf16 dot instruction wants them.
    pub(crate) fn from_bf16(b: &[half::bf16], shape: Shape) -> Self {
        let bits =
            |column: usize, k: usize| if k < shape.sizes[1] { b[column + k * shape.strides[1]].to_bits() } else { 0 };
        Self::new(shape, true, |column: usize, step| {
            f32::from_bits(u32::from(bits(column, 2 * step)) | u32::from(bits(column, 2 * step + 1)) << 16)
        })
    }
}

/// Where a product goes: `c = alpha * a * b`, plus `c` if `add`.
pub(crate) struct Target<'a> {
    pub c: &'a mut [f32],
    pub shape: Shape,
    pub alpha: f32,
    pub add: bool,
}

/// A whole product: the first tile, and the way from it to the others.
struct Product {
    first: Tile,
    batch: usize,
    batch_strides: [usize; 3],
    /// Steps summed before the next rows are taken, so that B's part stays in cache.
    block_steps: usize,
}

// SAFETY: tasks write disjoint tiles of C, and only read A and B.
unsafe impl Sync for Product {}

impl Product {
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
            upcoming: b,
        };
        let block_steps = if words == Words::F32 { 256 } else { 768 };
        Self { first, batch, batch_strides: [a_shape.strides[0], b_strides[0], c_batch], block_steps }
    }

    fn run(&self, isa: Isa) {
        let Tile { rows, columns, steps, .. } = self.first;
        // Narrow products have few column blocks, so they share out rows more finely.
        let task_rows = if columns <= TILE_COLUMNS { 4 * TILE_ROWS } else { TASK_ROWS };
        let (across, down) = (columns.div_ceil(TILE_COLUMNS), rows.div_ceil(task_rows));
        let products = rows.min(task_rows) * columns.min(TILE_COLUMNS) * steps;
        (0..self.batch * down * across).into_par_iter().with_min_len(TASK_PRODUCTS.div_ceil(products)).for_each(
            |task| {
                let top = task / across % down * task_rows;
                self.block(isa, task / (across * down), top..rows.min(top + task_rows), task % across * TILE_COLUMNS);
            },
        );
    }

    fn block(&self, isa: Isa, matrix: usize, rows: std::ops::Range<usize>, column: usize) {
        let t = &self.first;
        let [a, b, c] = self.batch_strides.map(|stride| matrix * stride);
        for step in (0..t.steps).step_by(self.block_steps) {
            let b = t.b.wrapping_add(b + column / PANEL * t.b_panel + step * t.b_step);
            for (index, row) in rows.clone().step_by(TILE_ROWS).enumerate() {
                let tile = Tile {
                    rows: TILE_ROWS.min(rows.end - row),
                    columns: TILE_COLUMNS.min(t.columns - column),
                    steps: self.block_steps.min(t.steps - step),
                    a: t.a.wrapping_add(a + row * t.a_row + step * t.a_step),
                    b,
                    c: t.c.wrapping_add(c + row * t.c_row + column),
                    add: t.add || step > 0,
                    // The first four tiles each fetch one panel of the next block.
                    upcoming: if index < 4 { b.wrapping_add((4 + index) * t.b_panel) } else { b },
                    ..*t
                };
                // SAFETY: `new` checked A and C against their shapes, and its callers B.
                unsafe { tile.run(isa) };
            }
        }
    }
}

pub(crate) fn multiply(isa: Isa, a: (&[f32], Shape), (b, shape): (&[f32], Shape), to: Target) {
    assert!(shape.fits(b.len()) && shape.sizes == [to.shape.sizes[0], a.1.sizes[2], to.shape.sizes[2]]);
    if shape.strides[2] == 1 && shape.sizes[2].is_multiple_of(PANEL) {
        Product::new(Words::F32, a, b.as_ptr(), [shape.strides[0], PANEL, shape.strides[1]], to).run(isa);
    } else {
        multiply_packed(isa, a, &Packed::from_f32(b, shape), false, to);
    }
}

/// With `round`, A is rounded to bf16 if B is bf16 and the processor can multiply the two directly.
pub(crate) fn multiply_packed(isa: Isa, (a, shape): (&[f32], Shape), b: &Packed, round: bool, to: Target) {
    let [batch, rows, depth] = shape.sizes;
    assert_eq!(b.sizes, [batch, depth, to.shape.sizes[2]]);
    let steps = if b.pairs { depth.div_ceil(2) } else { depth };
    let (lines, strides) = (b.lines.as_ptr().cast(), [b.lines.len() / batch * PANEL, steps * PANEL, PANEL]);
    if !b.pairs {
        return Product::new(Words::F32, (a, shape), lines, strides, to).run(isa);
    }
    assert!(batch == 1 && a.len() == rows * depth, "bf16 weights take one dense matrix");
    let padded: Vec<f32>;
    let a = if depth % 2 == 0 {
        a
    } else {
        padded = a.chunks(depth).flat_map(|row| row.iter().copied().chain([0.0])).collect();
        &padded
    };
    if round && isa.0 == Level::Avx512Bf16 {
        let mut pairs = vec![0.0; rows * steps];
        isa.rows(
            &mut pairs,
            steps,
            steps,
            #[inline(always)]
            |row, out| {
                for (out, [low, high]) in out.iter_mut().zip(a[2 * row * steps..].as_chunks().0) {
                    *out = f32::from_bits(bf16_bits(*low) | bf16_bits(*high) << 16);
                }
            },
        );
        Product::new(Words::PairsInBoth, (&pairs, Shape::dense(rows, steps)), lines, strides, to).run(isa);
    } else {
        Product::new(Words::PairsInB, (a, Shape::dense(rows, 2 * steps)), lines, strides, to).run(isa);
    }
}
