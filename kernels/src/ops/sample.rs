//! Temperature, draw and log-probability together, by inverting the cumulative distribution.

use crate::{
    Engine,
    cpu::{Scratch, each_row, math},
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::{Result, ensure};
use candle_core::Tensor;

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

    /// A row's largest logit and its mass relative to that. `each` gets the index and the mass of each run of tokens.
    #[inline(always)]
    pub(super) fn masses(self, logits: &[f32], mut each: impl FnMut(usize, f32)) -> (f32, f64) {
        let logits = &logits[..self.vocabulary];
        let (top, mut weights, mut total) = (math::max(logits), [0.0; RUN], 0.0);
        for (index, run) in logits.chunks(RUN).enumerate() {
            let mass = math::exp_into(&mut weights, run, top, self.scale());
            each(index, mass);
            total += f64::from(mass);
        }
        (top, total)
    }

    /// The token at `uniform` of the cumulative distribution, and its log-probability.
    #[inline(always)]
    fn draw(self, logits: &[f32], uniform: f64) -> (u32, f32) {
        let (logits, scale) = (&logits[..self.vocabulary], self.scale());
        let mut masses = Scratch::new(logits.len().div_ceil(RUN));
        let (top, total) = self.masses(logits, |run, mass| masses[run] = mass);
        let id = if self.temperature == 0.0 {
            logits.iter().position(|logit| *logit == top).unwrap_or(0)
        } else {
            let (run, point) = locate(masses.iter().map(|mass| f64::from(*mass)), uniform * total);
            let weights = logits[run * RUN..].iter().take(RUN).map(|x| math::exp((x - top) * scale).into());
            run * RUN + locate(weights, point).0
        };
        (id as u32, (logits[id] - top) * scale - total.ln() as f32)
    }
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
    /// Draws a token for each row of f32 logits, given an f64 in [0, 1) for each. `draws` is [R, 2] of u32: the id,
    /// and the bits of its log-probability.
    pub(super) fn sample(&self, draws: &Tensor, logits: &Tensor, softmax: Softmax, uniforms: &Tensor) -> Result<()> {
        let (r, stride) = logits.dims2()?;
        ensure!(uniforms.dims() == [r] && softmax.vocabulary <= stride, "the logits are for another batch");
        match &self.backend {
            Backend::Cpu(isa) => {
                let (logits, uniforms): (&[f32], &[f64]) = (&host::read(logits)?, &host::read(uniforms)?);
                each_row!(isa, draws, 2, stride, |row, draw: u32| {
                    let (id, logprob) = softmax.draw(&logits[row * stride..], uniforms[row]);
                    draw.copy_from_slice(&[id, logprob.to_bits()]);
                });
                Ok(())
            }
            Backend::Gpu(gpu) => {
                let (scale, greedy) = (Float(softmax.scale()), Int((softmax.temperature == 0.0).into()));
                let args = [Out(draws), In(logits), In(uniforms), Int(stride), Int(softmax.vocabulary), scale, greedy];
                Launch::new("sample", [r, 1, 1], THREADS, &args).run(&**gpu)
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::check::*;
    use candle_core::DType;

    #[derive(Clone, Copy)]
    struct Draw {
        id: u32,
        logprob: f32,
    }

    fn sample(engine: &Engine, logits: &Tensor, softmax: Softmax, uniforms: &[f64]) -> Vec<Draw> {
        let draws = engine.output((uniforms.len(), 2), DType::U32).unwrap();
        engine.sample(&draws, logits, softmax, &engine.upload(uniforms, uniforms.len()).unwrap()).unwrap();
        draws.to_vec2().unwrap().iter().map(|draw| Draw { id: draw[0], logprob: f32::from_bits(draw[1]) }).collect()
    }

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
                let draws = sample(&engine, &tensor, Softmax { vocabulary, temperature: 0.8 }, &uniforms);
                let best = sample(&engine, &tensor, Softmax { vocabulary, temperature: 0.0 }, &uniforms);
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
            let draw = sample(&engine, &logits, softmax, &[0.1])[0];
            assert_eq!(draw.id, 0);
            assert!((draw.logprob + 0.14293).abs() < 1e-5);
            assert!((engine.logprobs(&logits, softmax, &[0]).unwrap()[0] + 0.14293).abs() < 1e-5);
        }
    }

    #[test]
    fn nan_logits_give_a_nan_logprob_and_an_id_in_range() {
        for engine in engines() {
            let logits = typed(&engine, &[1.0, f64::NAN, 0.0], (1, 3), DType::F32);
            let draw = sample(&engine, &logits, Softmax { vocabulary: 3, temperature: 1.0 }, &[0.5])[0];
            assert!(draw.id < 3 && draw.logprob.is_nan());
        }
    }
}
