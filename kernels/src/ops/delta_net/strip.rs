//! Some columns of a state on a CPU: few enough to stay in the first cache while the tokens go by.

use std::ops::Range;

pub(super) const STRIP: usize = 64;

/// A number for each of a strip's columns.
pub(super) type Lanes = [f32; STRIP];

/// Times `factor`, and padded with zeros.
#[inline(always)]
pub(super) fn lanes(values: &[f32], factor: f32) -> Lanes {
    let mut lanes = [0.0; STRIP];
    lanes.iter_mut().zip(values).for_each(|(lane, value)| *lane = factor * value);
    lanes
}

/// The columns of each strip of a matrix so wide.
#[inline(always)]
pub(super) fn columns(width: usize) -> impl Iterator<Item = Range<usize>> {
    (0..width).step_by(STRIP).map(move |start| start..width.min(start + STRIP))
}

pub(super) struct Strip<'a>(&'a mut [Lanes]);

impl<'a> Strip<'a> {
    /// A matrix is its strips, one after another.
    #[inline(always)]
    pub fn all_of(matrix: &'a mut [f32], rows: usize) -> impl Iterator<Item = Self> {
        matrix.as_chunks_mut().0.chunks_mut(rows).map(Self)
    }

    /// The strip of a matrix's transpose that has these of its `height` rows as columns. It fills `memory`.
    #[inline(always)]
    pub fn of_transpose(memory: &'a mut [f32], matrix: &[f32], height: usize, rows: Range<usize>) -> Self {
        let strip: &mut [Lanes] = memory.as_chunks_mut().0;
        for (part, source) in strip.chunks_mut(STRIP).zip(matrix.as_chunks::<STRIP>().0.chunks(height)) {
            for (column, out) in part.iter_mut().enumerate() {
                out.iter_mut().zip(&source[rows.clone()]).for_each(|(out, row)| *out = row[column]);
                out[rows.len()..].fill(0.0);
            }
        }
        Self(strip)
    }

    /// `M' x`
    #[inline(always)]
    pub fn read(&self, x: &[f32]) -> Lanes {
        let mut sums = [0.0; STRIP];
        for (row, x) in self.0.iter().zip(x) {
            for lane in 0..STRIP {
                sums[lane] += x * row[lane];
            }
        }
        sums
    }

    /// `M = decay M + x y'`
    #[inline(always)]
    pub fn update(&mut self, decay: f32, x: &[f32], y: Lanes) {
        for (row, &x) in self.0.iter_mut().zip(x) {
            for lane in 0..STRIP {
                row[lane] = decay * row[lane] + x * y[lane];
            }
        }
    }
}
