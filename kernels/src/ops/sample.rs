//! Temperature, draw and log-probability together, by inverting the cumulative distribution.

use crate::{
    Engine,
    cpu::math,
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

/// As in sample.cu.
const THREADS: usize = 512;
/// Tokens summed in f32 before the sum moves to f64.
pub(super) const RUN: usize = 256;

/// How logits become probabilities, in the sampler and in the trainer alike.
#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// Logits past this many are padding: never drawn, and outside the sum.
    pub vocabulary: usize,
    /// 0 draws the likeliest token, and reports log-probabilities at 1.
    pub temperature: f32,
}

impl Softmax {
    pub(super) fn scale(self) -> f32 {
        if self.temperature == 0.0 { 1.0 } else { 1.0 / self.temperature }
    }

    /// A row's largest logit, and the mass of each run of tokens relative to it.
    #[inline(always)]
    pub(super) fn masses(self, logits: &[f32]) -> (f32, Vec<f64>) {
        let logits = &logits[..self.vocabulary];
        let (top, mut weights, mut masses) =
            (math::max(logits), [0.0; RUN], Vec::with_capacity(logits.len() / RUN + 1));
        for run in logits.chunks(RUN) {
            masses.push(math::exp_into(&mut weights, run, top, self.scale()).into());
        }
        (top, masses)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Draw {
    pub id: u32,
    pub logprob: f32,
}

/// The entry that holds `point`, and the point within it. Past the end, the last entry with any mass.
fn locate(masses: impl Iterator<Item = f64>, mut point: f64) -> (usize, f64) {
    let mut found = (0, point);
    for (index, mass) in masses.enumerate() {
        if point < 0.0 {
            break;
        }
        if mass > 0.0 {
            found = (index, point);
        }
        point -= mass;
    }
    found
}

impl Engine {
    /// Draws a token for each row of f32 logits, given a uniform number in [0, 1) for each.
    pub fn sample(&self, logits: &Tensor, softmax: Softmax, uniforms: &[f64]) -> Result<Vec<Draw>> {
        let (r, stride) = logits.dims2()?;
        ensure!(uniforms.len() == r && softmax.vocabulary <= stride, "the logits are for another batch");
        let (scale, greedy) = (softmax.scale(), softmax.temperature == 0.0);
        match &self.backend {
            Backend::Cpu(isa) => {
                let logits: &[f32] = &host::read(logits)?;
                let mut draws = vec![Draw::default(); r];
                isa.rows(
                    &mut draws,
                    1,
                    stride,
                    #[inline(always)]
                    |row, draw| {
                        let logits = &logits[row * stride..][..softmax.vocabulary];
                        let (top, masses) = softmax.masses(logits);
                        let total: f64 = masses.iter().sum();
                        let id = if greedy {
                            logits.iter().position(|logit| *logit == top).unwrap_or(0)
                        } else {
                            let (run, point) = locate(masses.into_iter(), uniforms[row] * total);
                            let weights =
                                logits[run * RUN..].iter().take(RUN).map(|x| math::exp((x - top) * scale).into());
                            run * RUN + locate(weights, point).0
                        };
                        draw[0] = Draw { id: id as u32, logprob: (logits[id] - top) * scale - total.ln() as f32 };
                    },
                );
                Ok(draws)
            }
            Backend::Gpu(gpu) => {
                let (ids, logprobs) = (self.output(r, DType::U32)?, self.output(r, DType::F32)?);
                let (uniforms, vocabulary) = (self.upload(uniforms, r)?, Int(softmax.vocabulary));
                let (scale, greedy) = (Float(scale), Int(greedy.into()));
                let args =
                    [Out(&ids), Out(&logprobs), In(logits), In(&uniforms), Int(stride), vocabulary, scale, greedy];
                Launch::new("sample", [r, 1, 1], THREADS, &args).run(&**gpu)?;
                Ok(ids
                    .to_vec1()?
                    .into_iter()
                    .zip(logprobs.to_vec1()?)
                    .map(|(id, logprob)| Draw { id, logprob })
                    .collect())
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::check::*;

    /// (head, tokenizer) for Qwen2.5, Llama-3.1, and a ragged pair.
    pub const VOCABULARIES: [(usize, usize); 3] = [(152_064, 151_665), (128_256, 128_256), (40, 37)];

    /// Padding gets the largest logits, so that any use of it shows.
    pub fn padded_logits(rows: usize, stride: usize, vocabulary: usize) -> Vec<f64> {
        random(1, rows * stride)
            .iter()
            .enumerate()
            .map(|(i, x)| if i % stride < vocabulary { 8.0 * x } else { 64.0 })
            .collect()
    }

    #[test]
    fn draws_follow_the_cumulative_distribution_and_skip_padding() {
        let uniforms = [0.0, 0.31, 0.77, 1.0 - f64::EPSILON];
        for engine in engines() {
            for (stride, vocabulary) in VOCABULARIES {
                let logits = padded_logits(4, stride, vocabulary);
                let tensor = typed(&engine, &logits, (4, stride), DType::F32);
                let draws = engine.sample(&tensor, Softmax { vocabulary, temperature: 0.8 }, &uniforms).unwrap();
                let best = engine.sample(&tensor, Softmax { vocabulary, temperature: 0.0 }, &uniforms).unwrap();
                for (row, logits) in logits.chunks(stride).map(|row| &row[..vocabulary]).enumerate() {
                    let expected = log_softmax(&logits.iter().map(|x| x / 0.8).collect::<Vec<_>>());
                    let id = draws[row].id as usize;
                    let before: f64 = expected[..id].iter().map(|x| x.exp()).sum();
                    assert!(before - 1e-6 <= uniforms[row] && uniforms[row] <= before + expected[id].exp() + 1e-6);
                    assert!((f64::from(draws[row].logprob) - expected[id]).abs() < 1e-5);
                    let top = logits.iter().copied().fold(f64::MIN, f64::max);
                    assert_eq!(Some(best[row].id as usize), logits.iter().position(|x| *x == top));
                }
            }
        }
    }

    #[test]
    fn temperature_is_in_the_logprob_of_sampler_and_trainer() {
        for engine in engines() {
            let logits = typed(&engine, &[2.0, 1.0, 0.0], (1, 3), DType::F32);
            let softmax = Softmax { vocabulary: 3, temperature: 0.5 };
            let draw = engine.sample(&logits, softmax, &[0.1]).unwrap()[0];
            assert_eq!(draw.id, 0);
            assert!((draw.logprob + 0.14293).abs() < 1e-5);
            assert!((engine.logprobs(&logits, softmax, &[0]).unwrap()[0] + 0.14293).abs() < 1e-5);
        }
    }

    #[test]
    fn nan_logits_give_a_nan_logprob_and_an_id_in_range() {
        for engine in engines() {
            let logits = typed(&engine, &[1.0, f64::NAN, 0.0], (1, 3), DType::F32);
            let draw = engine.sample(&logits, Softmax { vocabulary: 3, temperature: 1.0 }, &[0.5]).unwrap()[0];
            assert!(draw.id < 3 && draw.logprob.is_nan());
        }
    }
}
