//! Top-k and top-p, for evaluation. The host applies them, so on a GPU each step waits for a copy of the logits.

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;
use stretch_kernels::Softmax;

/// Which tokens may be drawn. As in transformers, the temperature comes first, then `top_k`, then `top_p`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cut {
    /// The likeliest so many. 0 is all.
    pub top_k: usize,
    /// The fewest likeliest ones that hold this much of the probability.
    pub top_p: f32,
}

impl Cut {
    pub const NONE: Self = Self { top_k: 0, top_p: 1.0 };

    /// `logits` is [rows, tokens].
    pub(super) fn apply(self, logits: &Tensor, softmax: Softmax) -> Result<()> {
        let mut values: Vec<f32> = logits.flatten_all()?.to_vec1()?;
        let cut_row = |row: &mut [f32]| self.apply_to_row(&mut row[..softmax.vocabulary], softmax.temperature);
        values.par_chunks_mut(logits.dim(1)?).for_each(cut_row);
        Ok(logits.slice_set(&Tensor::from_vec(values, logits.shape(), logits.device())?, 0, 0)?)
    }

    /// Tokens that tie with the last one kept are kept too.
    fn apply_to_row(self, logits: &mut [f32], temperature: f32) {
        let mut sorted = logits.to_vec();
        sorted.sort_unstable_by(|a, b| b.total_cmp(a));
        if self.top_k > 0 {
            sorted.truncate(self.top_k);
        }
        let mass = |logit: &f32| f64::from((logit - sorted[0]) / temperature).exp();
        let mut wanted = f64::from(self.top_p) * sorted.iter().map(mass).sum::<f64>();
        let last = sorted.iter().position(|logit| {
            wanted -= mass(logit);
            wanted <= 0.0
        });
        let least = sorted[last.unwrap_or(sorted.len() - 1)];
        for logit in logits.iter_mut().filter(|logit| **logit < least) {
            *logit = f32::NEG_INFINITY;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(top_k: usize, top_p: f32, temperature: f32) -> [bool; 4] {
        let mut logits = [0.15f32, 0.5, 0.05, 0.3].map(f32::ln);
        Cut { top_k, top_p }.apply_to_row(&mut logits, temperature);
        logits.map(f32::is_finite)
    }

    #[test]
    fn top_p_counts_the_mass_that_the_temperature_and_top_k_leave() {
        assert_eq!(kept(3, 1.0, 1.0), [true, true, false, true]);
        assert_eq!(kept(0, 0.6, 1.0), [false, true, false, true]);
        assert_eq!(kept(2, 0.6, 1.0), [false, true, false, false]);
        assert_eq!(kept(0, 0.6, 0.5), [false, true, false, false]);
        assert_eq!(kept(9, 0.99, 1.0), [true; 4]);
    }
}
