//! Top-k and top-p: the logits of the tokens that may not be drawn become minus infinity.

use crate::{
    Engine, Softmax,
    cpu::each_row,
    engine::Backend,
    gpu::{Arg::*, Launch, WARP},
};
use anyhow::Result;
use candle_core::Tensor;

/// As in cut.cu.
const MAX_THREADS: usize = 1024;
const LOGITS_PER_THREAD: usize = 32;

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

    /// Tokens that tie with the last one kept are kept too.
    fn apply_to_row(self, logits: &mut [f32], scale: f32) {
        let mut sorted = logits.to_vec();
        sorted.sort_unstable_by(|a, b| b.total_cmp(a));
        if let Some(&last) = self.top_k.checked_sub(1).and_then(|place| sorted.get(place)) {
            sorted.retain(|logit| *logit >= last || logit.is_nan());
        }
        let mass = |logit: &f32| f64::from((logit - sorted[0]) * scale).exp();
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

impl Engine {
    /// `logits` is [R, V], in f32.
    pub fn cut(&self, logits: &Tensor, softmax: Softmax, cut: Cut) -> Result<()> {
        if cut == Cut::NONE {
            return Ok(());
        }
        let _timer = self.timer("cut");
        let (r, stride) = logits.dims2()?;
        let vocabulary = softmax.vocabulary;
        match &self.backend {
            Backend::Cpu(isa) => {
                each_row!(isa, logits, stride, stride, |_row, logits| {
                    cut.apply_to_row(&mut logits[..vocabulary], softmax.scale());
                });
                Ok(())
            }
            Backend::Gpu(gpu) => {
                let top_k = Int(cut.top_k.min(vocabulary));
                let args = [Out(logits), Int(stride), Int(vocabulary), Float(softmax.scale()), top_k, Float(cut.top_p)];
                // A small vocabulary would leave most of a large block idle.
                let threads = vocabulary.div_ceil(LOGITS_PER_THREAD).next_multiple_of(WARP).min(MAX_THREADS);
                Launch::new("cut_logits", [r, 1, 1], threads, &args).run(&**gpu)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::*;
    use candle_core::DType;

    /// The same on every engine. A last logit is padding, and the largest.
    fn kept_of(logits: &[f64], cut: Cut, temperature: f32) -> Vec<bool> {
        let softmax = Softmax { vocabulary: logits.len(), temperature };
        let on_engine = |engine: Engine| {
            let padded = typed(&engine, &[logits, &[64.0]].concat().repeat(2), (2, logits.len() + 1), DType::F32);
            engine.cut(&padded, softmax, cut).unwrap();
            Vec::from_iter(values(&padded.get(1).unwrap())[..logits.len()].iter().map(|logit| logit.is_finite()))
        };
        let all: Vec<_> = engines().into_iter().map(on_engine).collect();
        assert!(all.iter().all(|kept| *kept == all[0]));
        all[0].clone()
    }

    fn kept(top_k: usize, top_p: f32, temperature: f32) -> Vec<bool> {
        kept_of(&[0.15, 0.5, 0.05, 0.3].map(f64::ln), Cut { top_k, top_p }, temperature)
    }

    #[test]
    fn ties_with_the_last_kept_token_stay_in_a_large_vocabulary() {
        let logits = random(1, 9000);
        let mut sorted = logits.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        for top_k in [50, 8000] {
            let expected = Vec::from_iter(logits.iter().map(|logit| *logit >= sorted[top_k - 1]));
            assert_eq!(kept_of(&logits, Cut { top_k, top_p: 1.0 }, 1.0), expected);
        }
        let likeliest = Vec::from_iter(logits.iter().map(|logit| *logit == sorted[0]));
        assert_eq!(kept_of(&logits, Cut { top_k: 0, top_p: 1e-30 }, 1.0), likeliest);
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
