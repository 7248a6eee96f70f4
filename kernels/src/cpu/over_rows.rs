//! The product that gives an adapter's gradient: a narrow matrix's transpose times a wide one, in bf16.

use super::{
    Isa, Scratch,
    gemm::{Shape, Target, multiply_lines},
    pairs::{pair_across, pair_along},
    tile::{PANEL, TILE_COLUMNS, prefetch},
};
use rayon::prelude::*;

/// A block's rows lie far apart, so the processor would not fetch them ahead by itself.
const TOKENS_AHEAD: usize = 16;

/// Its numbers, and where they lie. Each row is contiguous.
type Matrix<'a> = (&'a [f32], Shape);

/// Adds `narrow' wide` to `c`, which may have any strides.
pub(crate) fn add_product(isa: Isa, narrow: Matrix, (wide, wide_shape): Matrix, c: &mut [f32], c_shape: Shape) {
    let [_, tokens, columns] = wide_shape.sizes;
    let ranks = narrow.1.sizes[2];
    let steps = tokens.div_ceil(2);
    let left = paired_columns(isa, narrow);

    let mut sums = Scratch::new(columns.div_ceil(TILE_COLUMNS) * ranks * TILE_COLUMNS);
    sums.par_chunks_mut(ranks * TILE_COLUMNS).enumerate().for_each(|(block, sums)| {
        let first = block * TILE_COLUMNS;
        let width = TILE_COLUMNS.min(columns - first);
        let row = |token| if token < tokens { &wide[token * wide_shape.strides[1] + first..][..width] } else { &[] };
        let mut right = Scratch::new(steps * TILE_COLUMNS);
        for (step, line) in right.chunks_mut(TILE_COLUMNS).enumerate() {
            for token in [2 * step + TOKENS_AHEAD, 2 * step + TOKENS_AHEAD + 1] {
                row(token).iter().step_by(PANEL).for_each(|line| prefetch(line));
            }
            pair_across(isa, &mut line[..width], row(2 * step), row(2 * step + 1));
        }
        let shape = Shape { sizes: [1, ranks, width], strides: [0, TILE_COLUMNS, 1] };
        let to = Target { c: sums, shape, alpha: 1.0, add: false };
        multiply_lines(isa, true, (&left, Shape::dense(ranks, steps)), (&right, TILE_COLUMNS), to);
    });

    let [_, down, across] = c_shape.strides;
    for (index, sums) in sums.chunks(TILE_COLUMNS).enumerate() {
        let rank = index % ranks;
        let first = index / ranks * TILE_COLUMNS;
        for (column, sum) in (first..columns).zip(sums) {
            c[rank * down + column * across] += sum;
        }
    }
}

/// Each column as a row of bf16 pairs.
fn paired_columns(isa: Isa, (values, shape): Matrix) -> Scratch {
    let [_, tokens, ranks] = shape.sizes;
    let mut words = Scratch::new(ranks * tokens.div_ceil(2));
    let mut column = Scratch::new(tokens);
    for (rank, row) in words.chunks_mut(tokens.div_ceil(2)).enumerate() {
        for (token, value) in column.iter_mut().enumerate() {
            *value = values[token * shape.strides[1] + rank];
        }
        pair_along(isa, row, &column);
    }
    words
}
