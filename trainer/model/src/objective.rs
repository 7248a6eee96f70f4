//! What one token or sequence adds to the loss, and the derivative of that by its log-probability.

use crate::batch::{Batch, Term};

/// Clipping leaves the ratio unbounded where the advantage is negative; past this it counts as this.
const MAX_RATIO: f32 = 3.0;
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
            all[term.sequence].log_ratio += term.sampled.map_or(0.0, |sampled| logprob - sampled);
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

impl Loss {
    pub const SUPERVISED: Self =
        Self { temperature: 1.0, clip: [0.0; 2], dropout: None, per_sequence: false, divisor: None, kl: 0.0 };

    fn clipped(&self, log_ratio: f32, weight: f32) -> (f32, f32) {
        let ratio = log_ratio.min(MAX_RATIO.ln()).exp();
        let [below, above] = self.clip;
        let clipped = ratio.clamp(1.0 - below, 1.0 + above);
        if weight * clipped < weight * ratio { (-weight * clipped, 0.0) } else { (-weight * ratio, -weight * ratio) }
    }

    /// `sequences` is empty for a ratio per token. A sequence's loss is spread over its tokens.
    pub(crate) fn of_token(&self, logprob: f32, term: &Term, sequences: &[Sequence]) -> (f32, f32) {
        match (term.sampled, sequences.get(term.sequence)) {
            (None, _) => (-term.weight * logprob, -term.weight),
            (Some(sampled), None) => self.clipped(logprob - sampled, term.weight),
            (Some(_), Some(sequence)) => {
                let (value, slope) = self.clipped(sequence.log_ratio, term.weight);
                (value / sequence.tokens as f32, slope)
            }
        }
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

    #[test]
    fn the_divergence_has_its_known_value_and_never_overflows() {
        assert!((divergence(-1.0, -0.5).0 - 0.14872).abs() < 1e-5);
        let (value, slope) = divergence(-100.0, 0.0);
        assert!(value.is_finite() && slope.is_finite() && slope < 0.0);
    }
}
