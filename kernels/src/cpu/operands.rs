//! The operands of matrix products on the CPU, as the tiles read them.

use super::{
    Isa, Scratch,
    pairs::pair_along,
    tile::{PANEL, TALL_ROWS, TILE_ROWS},
};
use rayon::prelude::*;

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

    pub(super) fn fits(&self, length: usize) -> bool {
        !self.sizes.contains(&0) && (0..3).map(|i| (self.sizes[i] - 1) * self.strides[i]).sum::<usize>() < length
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([f32; PANEL]);

/// Right operands as [batch][panel][step] lines of 16 columns, padded with zeros.
pub(crate) struct Packed {
    lines: Vec<Line>,
    pub(super) sizes: [usize; 3],
    pub(super) pairs: bool,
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

    pub(super) fn words(&self) -> &[[f32; PANEL]] {
        // SAFETY: a `Line` is that array, with a stricter alignment.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr().cast(), self.lines.len()) }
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

/// A packed matrix as the right operand of a product.
#[derive(Clone, Copy)]
pub(crate) enum Right<'a> {
    AsPacked(&'a Packed),
    Transposed(&'a Packed),
}

/// A dense left operand, made once for all the packed weights that it meets.
pub(crate) struct Left<'a> {
    values: &'a [f32],
    copy: Option<Scratch>,
    pub(super) rows: usize,
    pub(super) depth: usize,
    /// Whether its words are bf16 pairs. It then needs weights that are.
    pub(super) pairs: bool,
    /// Whether it is laid out for tall tiles.
    pub(super) is_tall: bool,
}

impl<'a> Left<'a> {
    /// Rows are padded with a zero to an even length.
    pub(crate) fn new(isa: Isa, values: &'a [f32], depth: usize, pairs: bool) -> Self {
        let rows = values.len() / depth;
        let is_tall = pairs && isa.has_tall_tiles() && (TILE_ROWS + 1..=TALL_ROWS).contains(&rows);
        let mut left = Self { values, copy: None, rows, depth, pairs, is_tall };
        if pairs || depth % 2 == 1 {
            let width = left.row_words();
            let copy = left.copy.insert(Scratch::new(left.rows * width));
            isa.rows(
                copy,
                width,
                depth,
                #[inline(always)]
                |row, out| {
                    let values = &values[row * depth..][..depth];
                    if pairs {
                        pair_along(isa, out, values);
                    } else {
                        out[..depth].copy_from_slice(values);
                        out[depth] = 0.0;
                    }
                },
            );
        }
        if is_tall {
            left.copy = Some(left.side_by_side());
        }
        left
    }

    fn side_by_side(&self) -> Scratch {
        let mut steps = Scratch::new(self.row_words() * TALL_ROWS);
        steps.fill(0.0);
        for (index, row) in self.words().chunks(self.row_words()).enumerate() {
            steps.as_chunks_mut::<TALL_ROWS>().0.iter_mut().zip(row).for_each(|(step, word)| step[index] = *word);
        }
        steps
    }

    pub(super) fn words(&self) -> &[f32] {
        self.copy.as_deref().unwrap_or(self.values)
    }

    pub(super) fn row_words(&self) -> usize {
        self.depth.div_ceil(2) * if self.pairs { 1 } else { 2 }
    }
}
