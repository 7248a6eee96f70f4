//! The one loss of GRPO and SFT, a weight on each token's log-probability, and its gradient.
//!
//! Examples are packed without padding. A prompt is computed once for its continuations, forward and backward,
//! and logits exist only for a chunk of rows at a time.

use crate::{
    Policy,
    adapter::{LoraViews, views},
    decoder::{Attend, Decoder, Tape},
    policy::batches,
};
use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use std::ops::Range;
use stretch_kernels::{Packing, Rotation, Span, mix};

/// Clipping leaves the ratio of a token with a negative advantage unbounded; past this it counts as this.
const MAX_RATIO: f32 = 3.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Continuation {
    pub ids: Vec<u32>,
    /// The advantage in GRPO, 1 in SFT.
    pub weight: f32,
    /// The sampler's log-probabilities. With them the loss is the clipped ratio; without, cross-entropy.
    pub sampled: Option<Vec<f32>>,
}

#[derive(Clone, Debug)]
pub struct Example {
    pub prompt: Vec<u32>,
    pub continuations: Vec<Continuation>,
}

impl Example {
    pub fn supervised(prompt: Vec<u32>, ids: Vec<u32>) -> Self {
        Self { prompt, continuations: vec![Continuation { ids, weight: 1.0, sampled: None }] }
    }
}

#[derive(Clone, Copy)]
pub struct Dropout {
    pub rate: f32,
    pub key: u64,
}

#[derive(Clone, Copy)]
pub struct Loss {
    pub temperature: f32,
    pub clip: f32,
    pub dropout: Option<Dropout>,
}

impl Loss {
    pub const SUPERVISED: Self = Self { temperature: 1.0, clip: 0.0, dropout: None };

    /// One token's loss, and its derivative by the token's log-probability.
    fn of_token(&self, logprob: f32, sampled: Option<f32>, weight: f32) -> (f32, f32) {
        let Some(sampled) = sampled else { return (-weight * logprob, -weight) };
        let ratio = (logprob - sampled).min(MAX_RATIO.ln()).exp();
        let clipped = ratio.clamp(1.0 - self.clip, 1.0 + self.clip);
        if weight * clipped < weight * ratio { (-weight * clipped, 0.0) } else { (-weight * ratio, -weight * ratio) }
    }
}

pub struct Gradient {
    pub(crate) flat: Tensor,
    /// The mean over all continuations' tokens.
    pub loss: f64,
    pub tokens: usize,
    /// The mean distance between the sampler's log-probabilities and the trainer's.
    pub logprob_gap: f64,
}

impl Gradient {
    /// In the order of `Adapter::values`.
    pub fn values(&self) -> Result<Vec<f32>> {
        Ok(self.flat.to_vec1()?)
    }
}

/// An example with equal continuations counted instead of repeated.
struct Distinct<'a> {
    prompt: &'a [u32],
    continuations: Vec<(&'a Continuation, usize)>,
}

impl<'a> Distinct<'a> {
    fn new(example: &'a Example) -> Result<Self> {
        ensure!(!example.prompt.is_empty() && !example.continuations.is_empty(), "an example is empty");
        let mut continuations: Vec<(&Continuation, usize)> = Vec::new();
        for next in &example.continuations {
            ensure!(
                !next.ids.is_empty() && next.sampled.as_ref().is_none_or(|s| s.len() == next.ids.len()),
                "a malformed trace"
            );
            match continuations.iter_mut().find(|(seen, _)| *seen == next) {
                Some((_, count)) => *count += 1,
                None => continuations.push((next, 1)),
            }
        }
        Ok(Self { prompt: &example.prompt, continuations })
    }

    /// A continuation's last token is only predicted, never read.
    fn span(&self) -> Span {
        let branches: Vec<usize> = self.continuations.iter().map(|(c, _)| c.ids.len() - 1).collect();
        match branches[..] {
            [only] => Span { prefix: self.prompt.len() + only, branches: vec![] },
            _ => Span { prefix: self.prompt.len(), branches },
        }
    }
}

/// One micro-batch, packed.
struct Batch {
    ids: Vec<u32>,
    at: Rotation,
    packing: Packing,
    /// The tokens to predict, and for each the row that predicts it.
    targets: Vec<u32>,
    rows: Vec<u32>,
}

impl Batch {
    fn new(decoder: &Decoder, examples: &[Distinct]) -> Result<Self> {
        let (mut ids, mut positions, mut targets, mut rows) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for example in examples {
            ids.extend(example.prompt);
            positions.extend(0..example.prompt.len() as u32);
            let last_of_prompt = ids.len() as u32 - 1;
            for (continuation, _) in &example.continuations {
                let read = &continuation.ids[..continuation.ids.len() - 1];
                rows.push(last_of_prompt);
                rows.extend((ids.len() as u32..).take(read.len()));
                positions.extend((example.prompt.len() as u32..).take(read.len()));
                ids.extend(read);
                targets.extend(&continuation.ids);
            }
        }
        let at = decoder.rotation(&positions, &(0..ids.len() as u32).collect::<Vec<_>>())?;
        Ok(Self { at, packing: decoder.engine.packing(examples.iter().map(Distinct::span))?, ids, targets, rows })
    }

    fn layer(&self, decoder: &Decoder, index: usize, x: &Tensor) -> Result<(Tensor, Tape)> {
        let cache = decoder.engine.key_values(decoder.base.architecture.heads, self.ids.len())?;
        decoder.layer(index, x, &self.at, &cache, &Attend::Packed { packing: &self.packing, first_slot: 0 })
    }

    fn chunks(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        (0..self.rows.len()).step_by(size).map(move |start| start..self.rows.len().min(start + size))
    }
}

impl Policy {
    /// The log-probability of each token of `ids` after `prompt`, at temperature 1.
    pub fn logprobs(&self, prompt: &[u32], ids: &[u32]) -> Result<Vec<f32>> {
        self.base.engine.run(|| {
            let (decoder, example) = (Decoder::new(self)?, Example::supervised(prompt.into(), ids.into()));
            let batch = Batch::new(&decoder, &[Distinct::new(&example)?])?;
            let mut x = decoder.embed(&batch.ids)?;
            for index in 0..self.base.layers.len() {
                x = batch.layer(&decoder, index, &x)?.0;
            }
            let mut logprobs = Vec::new();
            for chunk in batch.chunks(self.limits.head_rows) {
                let logits = decoder.logits(&decoder.select(&x, &batch.rows[chunk.clone()])?)?;
                logprobs.extend(decoder.engine.logprobs(&logits, decoder.softmax(1.0), &batch.targets[chunk])?);
            }
            Ok(logprobs)
        })
    }

    /// The adapter's gradient of the mean loss over all the examples' tokens, however they are split into batches.
    pub fn gradient(&self, examples: &[Example], loss: &Loss) -> Result<Gradient> {
        self.base.engine.run(|| {
            let (adapter, mut decoder) = (self.adapter()?, Decoder::new(self)?);
            let tokens = examples.iter().flat_map(|example| &example.continuations).map(|c| c.ids.len()).sum();
            let flat = Tensor::zeros(adapter.weights.shape(), DType::F32, adapter.weights.device())?;
            let parts = views(&flat, &self.base.architecture, adapter.shape.rank)?;
            let mut gradient = Gradient { flat, loss: 0.0, tokens, logprob_gap: 0.0 };
            let distinct = examples.iter().map(Distinct::new).collect::<Result<Vec<_>>>()?;
            for (examples, index) in batches(&distinct, self.limits.micro_batch_tokens, |e| e.span().tokens()).zip(0..)
            {
                decoder.dropout = loss.dropout.map(|dropout| Dropout { key: mix(dropout.key) ^ index, ..dropout });
                self.accumulate(&decoder, examples, loss, &parts, &mut gradient)?;
            }
            Ok(gradient)
        })
    }

    fn accumulate(
        &self,
        decoder: &Decoder,
        examples: &[Distinct],
        loss: &Loss,
        parts: &[Vec<LoraViews>],
        total: &mut Gradient,
    ) -> Result<()> {
        let (engine, batch, softmax) =
            (decoder.engine, Batch::new(decoder, examples)?, decoder.softmax(loss.temperature));
        let keep = batch.ids.len() <= self.limits.kept_tokens;
        let (mut x, mut kept) = (decoder.embed(&batch.ids)?, Vec::new());
        for index in 0..self.base.layers.len() {
            let (y, tape) = batch.layer(decoder, index, &x)?;
            kept.push((std::mem::replace(&mut x, y), keep.then_some(tape)));
        }

        let continuations = examples.iter().flat_map(|example| &example.continuations);
        let mut tokens = continuations
            .flat_map(|(c, count)| (0..c.ids.len()).map(move |i| (c.sampled.as_ref().map(|s| s[i]), c.weight, *count)));
        let mut d_rows = Vec::new();
        for chunk in batch.chunks(self.limits.head_rows) {
            let (hidden, targets) = (decoder.select(&x, &batch.rows[chunk.clone()])?, &batch.targets[chunk]);
            let logits = decoder.logits(&hidden)?;
            let (logprobs, mut d_logprobs) = (engine.logprobs(&logits, softmax, targets)?, Vec::new());
            for (logprob, (sampled, weight, count)) in logprobs.iter().zip(&mut tokens) {
                let (share, (value, slope)) =
                    (count as f64 / total.tokens as f64, loss.of_token(*logprob, sampled, weight));
                total.loss += share * f64::from(value);
                total.logprob_gap += share * f64::from(sampled.map_or(0.0, |sampled| (sampled - logprob).abs()));
                d_logprobs.push(share as f32 * slope);
            }
            let d_logits = engine.logprobs_backward(&logits, softmax, targets, &logprobs, &d_logprobs)?;
            d_rows.push(decoder.logits_backward(&hidden, &d_logits)?);
        }

        let mut dx =
            x.zeros_like()?.index_add(&engine.upload(&batch.rows, batch.rows.len())?, &Tensor::cat(&d_rows, 0)?, 0)?;
        for (index, (input, tape)) in kept.into_iter().enumerate().rev() {
            let tape = match tape {
                Some(tape) => tape,
                None => batch.layer(decoder, index, &input)?.1,
            };
            dx = decoder.layer_backward(index, &tape, (&batch.at, &batch.packing), &dx, &parts[index])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_clipped_only_in_the_direction_that_the_advantage_favours() {
        let loss = Loss { clip: 0.2, ..Loss::SUPERVISED };
        for (ratio, advantage, slope) in [
            (1.0, 2.0, -2.0),
            (1.1, 1.0, -1.1),
            (1.3, 1.0, 0.0),
            (0.7, 1.0, -0.7),
            (0.7, -1.0, 0.0),
            (1.3, -1.0, 1.3),
            (1e30, -1.0, 3.0),
        ] {
            assert!(
                (loss.of_token(f32::ln(ratio) - 80.0, Some(-80.0), advantage).1 - slope).abs() < 1e-4,
                "{ratio} {advantage}"
            );
        }
    }
}
