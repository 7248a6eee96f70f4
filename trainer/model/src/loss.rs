//! The one loss of GRPO and SFT, a weight on each token's log-probability, and its gradient.
//! Logits exist only for a chunk of rows at a time.

use crate::{
    Count, Example, Loss, Policy,
    activity::ACTIVITY,
    adapter::views,
    batch::{Batch, Prediction},
    decoder::{Decoder, Tape},
    kept::Kept,
    objective::{LogRatios, Sequence, divergence, entropy, sequences},
    policy::batches,
    ready_adapter::ReadyAdapter,
    stored::Stored,
    tree::Group,
};
use anyhow::Result;
use candle_core::{DType, Tensor};
use stretch_kernels::LoraWeights;

pub struct Gradient {
    pub(crate) flat: Tensor,
    /// The mean over all continuations' trained tokens, or over the continuations.
    pub loss: f64,
    /// The mean over those tokens, if the loss has that term.
    pub kl: Option<f64>,
    pub tokens: usize,
    /// Those whose forward pass was the sampler's.
    pub reused_tokens: usize,
    /// The mean distance between the sampler's log-probabilities and the trainer's, with the same weights.
    pub logprob_gap: f64,
    /// The share of tokens whose weight for that distance was truncated.
    pub truncated: f64,
}

impl Gradient {
    /// In the order of `Adapter::values`.
    pub fn values(&self) -> Result<Vec<f32>> {
        Ok(self.flat.to_vec1()?)
    }

    pub fn set_values(&mut self, values: Vec<f32>) -> Result<()> {
        self.flat = Tensor::from_vec(values, self.flat.shape(), self.flat.device())?;
        Ok(())
    }

    #[cfg(feature = "cuda")]
    pub fn sum_over(&mut self, ranks: &stretch_kernels::Nccl) -> Result<()> {
        ranks.sum(&self.flat)
    }

    /// Adds one predicted token to the means. Returns the derivative of the loss by the token's log-probability.
    fn add_token(&mut self, token: Token, loss: &Loss, divisor: usize, sequences: &[Sequence]) -> f32 {
        let Token { prediction, logprob, reference_logprob } = token;
        let (kl, kl_slope) = reference_logprob.map_or((0.0, 0.0), |theirs| divergence(logprob, theirs));
        let (entropy, entropy_slope) = entropy(logprob);
        let mut d_logprob = 0.0;
        // Continuations that start alike share a prediction, and each has a term in it.
        for term in &prediction.terms {
            let share_of_loss = term.count as f64 / divisor as f64;
            let (value, slope) = loss.of_token(logprob, term, sequences);
            self.loss += share_of_loss * f64::from(value + loss.kl * kl - loss.entropy * entropy);
            d_logprob += share_of_loss as f32 * (slope + loss.kl * kl_slope - loss.entropy * entropy_slope);

            let share_of_tokens = term.count as f64 / self.tokens as f64;
            self.kl = self.kl.map(|sum| sum + share_of_tokens * f64::from(kl));
            if let Some(ratios) = LogRatios::of(term, logprob) {
                self.logprob_gap += share_of_tokens * f64::from(ratios.sampler.abs());
                self.truncated += share_of_tokens * f64::from(ratios.is_truncated());
            }
        }
        d_logprob
    }
}

fn rows_and_targets(predictions: &[Prediction]) -> (Vec<u32>, Vec<u32>) {
    predictions.iter().map(|prediction| (prediction.row, prediction.target)).unzip()
}

/// The log-probability of each of the batch's predictions, from the last layer's output.
pub(crate) fn predicted(
    decoder: &Decoder,
    batch: &Batch,
    x: &Tensor,
    temperature: f32,
    head_rows: usize,
) -> Result<Vec<f32>> {
    let mut logprobs = Vec::new();
    for (rows, targets) in batch.predictions.chunks(head_rows).map(rows_and_targets) {
        let head = decoder.head(rows.len())?;
        let logits = decoder.logits(&head, &decoder.select(x, &rows)?)?;
        logprobs.extend(decoder.engine.logprobs(logits, decoder.softmax(temperature), &targets)?);
    }
    Ok(logprobs)
}

struct Token<'a> {
    prediction: &'a Prediction,
    logprob: f32,
    /// `None` unless the loss has a KL term.
    reference_logprob: Option<f32>,
}

/// A gradient being summed over micro-batches.
struct Sum<'a> {
    policy: &'a Policy,
    decoder: Decoder<'a>,
    loss: &'a Loss,
    /// The adapter that the KL term measures from.
    reference: ReadyAdapter,
    /// What the loss is a mean over.
    divisor: usize,
    total: Gradient,
    /// Views into the total, by layer.
    parts: Vec<Vec<LoraWeights>>,
}

impl Sum<'_> {
    /// Empty unless the loss has a KL term.
    fn reference_logprobs(&self, batch: &Batch) -> Result<Vec<f32>> {
        if self.loss.kl == 0.0 {
            return Ok(Vec::new());
        }
        let decoder = Decoder::new(&self.policy.base, &self.reference);
        let x = batch.forward(&decoder, |_| Ok(()))?;
        predicted(&decoder, batch, &x, self.loss.temperature, self.policy.limits.head_rows)
    }

    fn add_computed(&mut self, batch: &Batch) -> Result<()> {
        let has_room = batch.ids.len() <= self.policy.limits.kept_tokens;
        let mut layers = Vec::new();
        let x = batch.forward(&self.decoder, |tape| {
            layers.push(if has_room { Stored::new(&self.decoder, batch, tape)? } else { Stored::Input(tape.input) });
            Ok(())
        })?;
        self.backward(batch, &x, |decoder, index| layers.remove(index).into_tape(decoder, batch, index))
    }

    fn add_kept(&mut self, batch: &Batch, kept: &Kept, slots: &[u32]) -> Result<()> {
        let x = self.decoder.hidden(slots.len())?;
        self.decoder.engine.restore([&x], &kept.hidden, slots)?;
        let terms = batch.predictions.iter().flat_map(|prediction| &prediction.terms);
        self.total.reused_tokens += terms.map(|term| term.count).sum::<usize>();
        self.backward(batch, &x, |decoder, index| {
            decoder.restore_layer(index, &kept.layers[index], slots, &batch.packed)
        })
    }

    /// From the last layer's output `x`. `tape` gives each layer's, from the last to the first.
    fn backward(
        &mut self,
        batch: &Batch,
        x: &Tensor,
        mut tape: impl FnMut(&Decoder, usize) -> Result<Tape>,
    ) -> Result<()> {
        let decoder = &self.decoder;
        let loss = self.loss;
        let engine = decoder.engine;
        let softmax = decoder.softmax(loss.temperature);
        let head_rows = self.policy.limits.head_rows;
        let mut reference_logprobs = self.reference_logprobs(batch)?.into_iter();
        let sequences = match loss.per_sequence {
            true => sequences(batch, &predicted(decoder, batch, x, loss.temperature, head_rows)?),
            false => Vec::new(),
        };

        let mut d_rows = Vec::new();
        for chunk in batch.predictions.chunks(head_rows) {
            let (rows, targets) = rows_and_targets(chunk);
            let hidden = decoder.select(x, &rows)?;
            let head = decoder.head(rows.len())?;
            let logits = decoder.logits(&head, &hidden)?;
            let logprobs = engine.logprobs(logits, softmax, &targets)?;
            let mut d_logprobs = Vec::new();
            for (prediction, &logprob) in chunk.iter().zip(&logprobs) {
                let token = Token { prediction, logprob, reference_logprob: reference_logprobs.next() };
                d_logprobs.push(self.total.add_token(token, loss, self.divisor, &sequences));
            }
            let d_logits = engine.logprobs_backward(logits, softmax, &targets, &logprobs, &d_logprobs)?;
            d_rows.push(decoder.logits_backward(&hidden, &d_logits)?);
        }

        let (rows, _) = rows_and_targets(&batch.predictions);
        let rows = engine.upload(&rows, rows.len())?;
        let mut dx = x.zeros_like()?.index_add(&rows, &Tensor::cat(&d_rows, 0)?, 0)?;
        for (index, parts) in self.parts.iter().enumerate().rev() {
            dx = decoder.layer_backward(index, &tape(decoder, index)?, &batch.packed, &dx, parts)?;
        }
        ACTIVITY.add(|counts| counts.trained_tokens += batch.ids.len());
        Ok(())
    }
}

impl Policy {
    /// The log-probability of each token of `ids` after `prompt`, at temperature 1.
    pub fn logprobs(&self, prompt: &[u32], ids: &[u32]) -> Result<Vec<f32>> {
        self.base.engine.run(|| {
            let adapter = ReadyAdapter::for_forward(self.weights())?;
            let decoder = Decoder::new(&self.base, &adapter);
            let example = Example::supervised(prompt.into(), ids.into());
            let batch =
                Batch::new(&decoder, &Group::of(&example, usize::MAX, self.base.architecture.short_context())?)?;
            predicted(&decoder, &batch, &batch.forward(&decoder, |_| Ok(()))?, 1.0, self.limits.head_rows)
        })
    }

    /// Weights can be finite and still so large that what is computed from them is not.
    pub fn has_diverged(&self) -> Result<bool> {
        let gradient = self.gradient(&[Example::supervised(vec![0, 1], vec![2])], &Loss::SUPERVISED)?;
        Ok(!gradient.loss.is_finite() || !self.base.engine.norm(&gradient.flat)?.is_finite())
    }

    /// The adapter's gradient of the mean loss over all the examples, however they are split into batches.
    pub fn gradient(&self, examples: &[Example], loss: &Loss) -> Result<Gradient> {
        self.gradient_share(examples, Count::of(examples), loss, None)
    }

    /// What these examples, which may be none, add to the gradient and the means of a larger update.
    /// Without a `reference`, the KL term measures from the backbone.
    pub fn gradient_share(
        &self,
        examples: &[Example],
        whole: Count,
        loss: &Loss,
        reference: Option<&Policy>,
    ) -> Result<Gradient> {
        self.make_room_for_update();
        self.base.engine.run(|| {
            let adapter = self.adapter()?;
            // SFT never takes what the sampler kept: whether any is left would depend on where a run was resumed.
            let mut continuations = examples.iter().flat_map(|example| &example.continuations);
            let may_reuse = loss.dropout.is_none() && continuations.all(|continuation| continuation.sampled.is_some());
            let kept = self.replace_kept(None).filter(|_| may_reuse);

            let flat = Tensor::zeros(adapter.weights.shape(), DType::F32, adapter.weights.device())?;
            let parts = views(&flat, &self.base.architecture, adapter.shape.rank)?;
            let tokens = whole.tokens;
            let kl = (loss.kl != 0.0).then_some(0.0);
            let divisor = loss.divisor.unwrap_or(if loss.per_sequence { whole.continuations } else { tokens });
            let total = Gradient { flat, loss: 0.0, kl, tokens, reused_tokens: 0, logprob_gap: 0.0, truncated: 0.0 };
            let ready = ReadyAdapter::for_both_ways(self.weights())?;
            let reference =
                reference.map(Policy::weights).map(ReadyAdapter::for_forward).transpose()?.unwrap_or_default();
            let decoder = Decoder::new(&self.base, &ready);
            let mut sum = Sum { policy: self, decoder, loss, reference, divisor, total, parts };

            let mut groups = Vec::new();
            for example in examples {
                groups.extend(Group::of(example, self.limits.group_tokens, self.base.architecture.short_context())?);
            }
            ACTIVITY.add(|counts| counts.tokens_to_train += groups.iter().map(Group::tokens).sum::<usize>());
            let is_kept = |group: &Group| kept.as_ref().is_some_and(|kept| group.kept_slots(kept).is_some());
            let (reused, computed): (Vec<_>, Vec<_>) = groups.into_iter().partition(is_kept);
            let split = |groups| batches(groups, self.limits.micro_batch_tokens, Group::tokens);
            if let Some(kept) = kept {
                for groups in split(&reused) {
                    let slots: Vec<u32> = groups.iter().filter_map(|group| group.kept_slots(&kept)).flatten().collect();
                    sum.add_kept(&Batch::new(&sum.decoder, groups)?, &kept, &slots)?;
                }
            }
            for groups in split(&computed) {
                if let Some(dropout) = loss.dropout {
                    let trees = groups.iter().flat_map(|group| &group.trees);
                    let keyed = trees.map(|tree| (tree.dropout_key(dropout.key), tree.span().tokens()));
                    sum.decoder.dropout = Some(self.base.engine.mask(dropout.rate, keyed)?);
                }
                sum.add_computed(&Batch::new(&sum.decoder, groups)?)?;
            }
            Ok(sum.total)
        })
    }
}
