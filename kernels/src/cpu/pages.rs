//! Keys and values in pages of 64 tokens, laid out as the tiles read them, and attention's products with those.
//!
//! With `pairs` every operand is bf16, two to a word along the summed dimension. Sums are always f32.

use super::{
    Isa, Scratch,
    gemm::{Shape, Target, multiply_lines},
    math::{LANES, bf16_bits},
    pairs::{pair_across, pair_along},
    tile::prefetch,
};
use crate::PAGE;

/// The first `count` tokens on these pages.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub pages: &'a [u32],
    pub count: usize,
    /// The earlier tokens that a window has left behind, and that are no part of it.
    pub skipped: usize,
}

impl<'a> Run<'a> {
    /// Of `count` tokens, the pages that hold token `first_seen` and those after it.
    pub fn new(pages: &'a [u32], count: usize, first_seen: usize) -> Self {
        let skipped = if first_seen < count { first_seen / PAGE * PAGE } else { count };
        Self { pages: &pages[skipped / PAGE..], count: count - skipped, skipped }
    }

    /// How many of its tokens come before token `first_seen`.
    pub fn before(self, first_seen: usize) -> usize {
        first_seen.saturating_sub(self.skipped).min(self.count)
    }

    /// The columns that its scores take: whole vectors.
    pub fn columns(self) -> usize {
        self.count.next_multiple_of(LANES)
    }

    /// Each page, the place of its first token in the run, and how many it holds.
    pub fn by_page(self) -> impl Iterator<Item = (usize, usize, usize)> {
        let starts = (0..self.count).step_by(PAGE);
        self.pages.iter().zip(starts).map(move |(page, start)| (*page as usize, start, PAGE.min(self.count - start)))
    }
}

/// How a page holds its tokens.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// A column each, for `score`.
    Columns,
    /// A row each, for `mix`.
    Rows,
}

#[derive(Clone, Copy)]
pub(crate) struct Paging {
    pub isa: Isa,
    /// D
    pub width: usize,
    pub pairs: bool,
}

impl Paging {
    /// The words that so many numbers take.
    pub fn words(self, numbers: usize) -> usize {
        if self.pairs { numbers.div_ceil(2) } else { numbers }
    }

    fn row_words(self) -> usize {
        self.width.next_multiple_of(LANES)
    }

    pub fn page_words(self) -> usize {
        self.words(PAGE) * self.row_words()
    }

    /// The tokens of a page must be put in rising order.
    #[inline(always)]
    pub fn put(self, store: &mut [f32], form: Form, slot: usize, token: &[f32]) {
        let page = &mut store[slot / PAGE * self.page_words()..][..self.page_words()];
        let place = slot % PAGE;
        match (form, self.pairs) {
            (Form::Columns, false) => {
                page[place..].iter_mut().step_by(PAGE).zip(token).for_each(|(out, value)| *out = *value);
            }
            (Form::Columns, true) => {
                for (out, [low, high]) in page[place..].iter_mut().step_by(PAGE).zip(token.as_chunks().0) {
                    *out = f32::from_bits(bf16_bits(*low) | bf16_bits(*high) << 16);
                }
            }
            (Form::Rows, false) => page[place * self.row_words()..][..self.width].copy_from_slice(token),
            // The first of a pair clears the second, which meets a weight of 0 and so must be finite.
            (Form::Rows, true) => {
                let (kept, shift) = if place.is_multiple_of(2) { (0, 0) } else { (0xffff, 16) };
                for (out, value) in page[place / 2 * self.row_words()..].iter_mut().zip(token) {
                    *out = f32::from_bits(out.to_bits() & kept | bf16_bits(*value) << shift);
                }
            }
        }
    }

    /// Asks for the run's first page ahead of its use. Pages lie apart, so the processor cannot foresee them.
    #[inline(always)]
    pub fn fetch(self, store: &[f32], form: Form, run: Run) {
        let Some((page, _, count)) = run.by_page().next() else { return };
        let page = &store[page * self.page_words()..][..self.page_words()];
        let (rows, row_words, filled) = match form {
            Form::Columns => (self.words(self.width), PAGE, count),
            Form::Rows => (self.words(count), self.row_words(), self.width),
        };
        for row in page.chunks(row_words).take(rows) {
            row[..filled].iter().step_by(LANES).for_each(|line| prefetch(line));
        }
    }

    /// Rows of an even length as a left operand.
    #[inline(always)]
    pub fn left(self, rows: &[f32]) -> Scratch {
        let mut words = Scratch::new(self.words(rows.len()));
        if self.pairs {
            pair_along(self.isa, &mut words, rows)
        } else {
            words.copy_from_slice(rows)
        }
        words
    }

    /// Rows of `width` numbers, for a product that sums over the rows.
    #[inline(always)]
    pub fn over_rows(self, rows: &[f32], width: usize) -> Scratch {
        let mut words = Scratch::new(self.words(rows.len() / width) * width);
        if !self.pairs {
            words.copy_from_slice(rows);
            return words;
        }
        for (out, pair) in words.chunks_mut(width).zip(rows.chunks(2 * width)) {
            let (first, second) = pair.split_at(width);
            pair_across(self.isa, out, first, second);
        }
        words
    }

    /// Writes `alpha` times each row of `left` dot each token of the run, to rows that are `stride` apart.
    pub fn score(self, scores: &mut [f32], stride: usize, left: &[f32], store: &[f32], run: Run, alpha: f32) {
        let steps = self.words(self.width);
        let rows = left.len() / steps;
        for (page, start, count) in run.by_page() {
            // Whole vectors, which spares the tile its edge. Callers hide what lies past the run.
            let shape = Shape { sizes: [1, rows, count.next_multiple_of(LANES)], strides: [0, stride, 1] };
            let to = Target { c: &mut scores[start..], shape, alpha, add: false };
            let page = &store[page * self.page_words()..];
            multiply_lines(self.isa, self.pairs, (left, Shape::dense(rows, steps)), (page, PAGE), to);
        }
    }

    /// Adds to each row of `out` the run's tokens, each times its weight and `alpha`. Rows of weights are `stride` words apart.
    pub fn mix(self, out: &mut [f32], weights: &[f32], stride: usize, store: &[f32], run: Run, alpha: f32) {
        let rows = out.len() / self.width;
        for (page, start, count) in run.by_page() {
            let shape = Shape { sizes: [1, rows, self.words(count)], strides: [0, stride, 1] };
            let to = Target { c: out, shape: Shape::dense(rows, self.width), alpha, add: true };
            let page = &store[page * self.page_words()..];
            multiply_lines(self.isa, self.pairs, (&weights[self.words(start)..], shape), (page, self.row_words()), to);
        }
    }

    /// Adds to each token of the run the rows of `left`, each times its weight and `alpha`. Both are from `over_rows`,
    /// and `sums` has f32 pages of columns.
    pub fn spread(self, sums: &mut [f32], left: &[f32], weights: &[f32], stride: usize, run: Run, alpha: f32) {
        let transposed = Shape::dense(left.len() / self.width, self.width).transposed();
        for (page, start, count) in run.by_page() {
            let shape = Shape { sizes: [1, self.width, count.next_multiple_of(LANES)], strides: [0, PAGE, 1] };
            let to = Target { c: &mut sums[page * self.width * PAGE..], shape, alpha, add: true };
            multiply_lines(self.isa, self.pairs, (left, transposed), (&weights[start..], stride), to);
        }
    }
}
