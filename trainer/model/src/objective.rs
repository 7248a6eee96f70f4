//! What one token or sequence adds to the loss, and the derivative of that by its log-probability.
//!
//! GRPO has two ratios, which are kept apart. The policy's ratio is between two passes of the trainer: now, and with
//! the weights that sampled. It is clipped. The sampler's weight is between the trainer and the sampler with the same
//! weights, so it holds only rounding. It is truncated, and applies to each token by itself.

use crate::batch::{Batch, Term};

/// Clipping leaves the ratio unbounded where the advantage is negative; past this it counts as this.
const MAX_RATIO: f32 = 3.0;
/// A token that the sampler found much less likely than the trainer does counts at most this many times.
const MAX_SAMPLER_WEIGHT: f32 = 2.0;
/// In the KL term, a token that the reference finds likelier by more nats than this counts as this.
const MAX_LOG_RATIO: f32 = 10.0;

/// Of the adapter's input.
#[derive(Clone, Copy)]
pub struct Dropout {
    pub rate: f32,
    pub key: u64,
}

#[derive(Clone, Copy)]
pub struct Loss {
    pub temperature: f32,
    /// How far the ratio counts, below 1 and above it.
    pub clip: [f32; 2],
    pub dropout: Option<Dropout>,
    /// One ratio for a whole continuation, and a mean over continuations in place of tokens.
    pub per_sequence: bool,
    /// What the sum is divided by, in place of that count.
    pub divisor: Option<usize>,
    /// The weight of the KL divergence from the reference.
    pub kl: f32,
    /// The weight of a bonus for the policy's entropy.
    pub entropy: f32,
}

/// The logarithms of a sampled token's two ratios.
#[derive(Clone, Copy)]
pub(crate) struct LogRatios {
    policy: f32,
    pub sampler: f32,
}

impl LogRatios {
    /// `None` for a token that was not sampled.
    pub fn of(term: &Term, logprob: f32) -> Option<Self> {
        let before = term.before.unwrap_or(logprob);
        Some(Self { policy: logprob - before, sampler: before - term.sampled? })
    }

    pub fn is_truncated(self) -> bool {
        self.sampler > MAX_SAMPLER_WEIGHT.ln()
    }

    fn sampler_weight(self) -> f32 {
        if self.is_truncated() { MAX_SAMPLER_WEIGHT } else { self.sampler.exp() }
    }
}

/// The sum of a continuation's log-ratios, and their number.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sequence {
    log_ratio: f32,
    tokens: usize,
}

/// From the log-probability of each of the batch's predictions.
pub(crate) fn sequences(batch: &Batch, logprobs: &[f32]) -> Vec<Sequence> {
    let mut all = vec![Sequence::default(); batch.sequences];
    for (prediction, logprob) in batch.predictions.iter().zip(logprobs) {
        for term in &prediction.terms {
            all[term.sequence].log_ratio += LogRatios::of(term, *logprob).map_or(0.0, |ratios| ratios.policy);
            all[term.sequence].tokens += 1;
        }
    }
    all
}

/// The estimate `r - log r - 1`, where r is the reference's probability over the policy's, and its derivative.
pub(crate) fn divergence(logprob: f32, reference_logprob: f32) -> (f32, f32) {
    let log_ratio = (reference_logprob - logprob).min(MAX_LOG_RATIO);
    (log_ratio.exp_m1() - log_ratio, -log_ratio.exp_m1())
}

/// A sampled token's estimate of the entropy, and of its derivative.
///
/// The entropy's gradient is the mean of `-log p` times the gradient of `log p`, so no other token is needed.
pub(crate) fn entropy(logprob: f32) -> (f32, f32) {
    (-logprob, -logprob)
}

impl Loss {
    pub const SUPERVISED: Self = Self {
        temperature: 1.0,
        clip: [0.0; 2],
        dropout: None,
        per_sequence: false,
        divisor: None,
        kl: 0.0,
        entropy: 0.0,
    };

    fn clipped(&self, log_ratio: f32, weight: f32) -> (f32, f32) {
        let ratio = log_ratio.min(MAX_RATIO.ln()).exp();
        let [below, above] = self.clip;
        let clipped = ratio.clamp(1.0 - below, 1.0 + above);
        if weight * clipped < weight * ratio { (-weight * clipped, 0.0) } else { (-weight * ratio, -weight * ratio) }
    }

    /// `sequences` is empty for a ratio per token. A sequence's loss is spread over its tokens.
    pub(crate) fn of_token(&self, logprob: f32, term: &Term, sequences: &[Sequence]) -> (f32, f32) {
        let Some(ratios) = LogRatios::of(term, logprob) else { return (-term.weight * logprob, -term.weight) };
        let advantage = term.weight * ratios.sampler_weight();
        let Some(sequence) = sequences.get(term.sequence) else { return self.clipped(ratios.policy, advantage) };
        let (value, slope) = self.clipped(sequence.log_ratio, advantage);
        (value / sequence.tokens as f32, slope)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_clipped_only_in_the_direction_that_the_advantage_favours() {
        let loss = Loss { clip: [0.2; 2], ..Loss::SUPERVISED };
        for (ratio, advantage, slope) in [
            (1.0, 2.0, -2.0),
            (1.1, 1.0, -1.1),
            (1.3, 1.0, 0.0),
            (0.7, 1.0, -0.7),
            (0.7, -1.0, 0.0),
            (1.3, -1.0, 1.3),
            (1e30, -1.0, 3.0),
        ] {
            assert!((loss.clipped(f32::ln(ratio), advantage).1 - slope).abs() < 1e-4, "{ratio} {advantage}");
        }
    }

    /// The slope of a token with an advantage of 1, given its probability now, before the step and in the sampler.
    fn slope(loss: &Loss, [now, before, sampled]: [f32; 3]) -> f32 {
        let term = Term {
            sampled: Some(sampled.ln()),
            before: Some(before.ln()),
            weight: 1.0,
            count: 1,
            sequence: 0,
            position: 0,
        };
        loss.of_token(now.ln(), &term, &[]).1
    }

    #[test]
    fn the_policys_ratio_is_clipped_and_the_samplers_is_only_truncated() {
        let loss = Loss { clip: [0.2; 2], ..Loss::SUPERVISED };
        for (probabilities, expected) in [
            // The same factor of 1.5 stops the gradient as the policy's, and weights it as the sampler's.
            ([0.3, 0.2, 0.2], 0.0),
            ([0.3, 0.3, 0.2], -1.5),
            ([0.3, 0.3, 0.01], -2.0),
            ([0.1, 0.1, 0.4], -0.25),
            ([0.33, 0.3, 0.2], -1.65),
            // The two do not cancel.
            ([0.3, 0.2, 0.3], 0.0),
        ] {
            assert!((slope(&loss, probabilities) - expected).abs() < 1e-5, "{probabilities:?}");
        }
    }

    #[test]
    fn the_clip_above_1_is_apart_from_the_one_below() {
        let loss = Loss { clip: [0.1, 0.3], ..Loss::SUPERVISED };
        for (ratio, advantage, slope) in [(1.25, 1.0, -1.25), (1.35, 1.0, 0.0), (0.95, -1.0, 0.95), (0.85, -1.0, 0.0)] {
            assert!((loss.clipped(f32::ln(ratio), advantage).1 - slope).abs() < 1e-5, "{ratio} {advantage}");
        }
    }

    #[test]
    fn the_entropys_slope_has_the_true_gradient_as_its_mean() {
        let softmax = |logits: [f64; 3]| logits.map(|logit| logit.exp() / logits.map(f64::exp).iter().sum::<f64>());
        let exact = |logits| -softmax(logits).map(|p| p * p.ln()).iter().sum::<f64>();
        let by_first_logit = (exact([1.0 + 1e-6, -0.5, 0.2]) - exact([1.0 - 1e-6, -0.5, 0.2])) / 2e-6;
        let p = softmax([1.0, -0.5, 0.2]);
        let of_token = |token: usize| f64::from(entropy(p[token].ln() as f32).1) * (f64::from(token == 0) - p[0]);
        let estimate: f64 = (0..3).map(|token| p[token] * of_token(token)).sum();
        assert!((estimate - by_first_logit).abs() < 1e-6 && estimate < -0.1);
    }

    #[test]
    fn the_divergence_has_its_known_value_and_never_overflows() {
        assert!((divergence(-1.0, -0.5).0 - 0.14872).abs() < 1e-5);
        let (value, slope) = divergence(-100.0, 0.0);
        assert!(value.is_finite() && slope.is_finite() && slope < 0.0);
    }
}
