//! Replies to one prompt with their rewards. This is the only place that computes advantages.

use crate::{
    config::{Advantages, Optim},
    support::statistics::mean,
};
use serde::{Deserialize, Serialize};
use stretch_model::{Continuation, Example, Sampled, Trace};

/// Rewards that differ by no more than this share of their size differ only by rounding, in f32 too.
const ROUNDING: f64 = 1e-6;
/// The least and the most that is put down to rounding. Terms that cancel leave an error beside a sum of 0.
const ROUNDING_RANGE: [f64; 2] = [1e-7, 1e-4];

#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    /// The rank that sampled it, and so trains on it.
    pub rank: usize,
    pub prompt: Vec<u32>,
    /// One for each trace, where an environment began them differently. Otherwise none.
    pub own_prompts: Vec<Vec<u32>>,
    pub traces: Vec<Trace>,
    /// `None` is unscored: it counts nowhere.
    pub rewards: Vec<Option<f64>>,
}

/// Of the scored attempts at a question.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Successes {
    pub solved: usize,
    pub tried: usize,
}

impl Successes {
    pub fn count(verdicts: &[Option<bool>]) -> Self {
        let given = verdicts.iter().flatten();
        Self { solved: given.clone().filter(|is_right| **is_right).count(), tried: given.count() }
    }

    /// The method's p.
    pub fn rate(self) -> Option<f64> {
        (self.tried > 0).then(|| self.solved as f64 / self.tried as f64)
    }
}

impl Group {
    pub fn scored(&self) -> impl Iterator<Item = f64> {
        self.rewards.iter().flatten().copied()
    }

    pub fn is_mixed(&self) -> bool {
        let mut rewards = self.scored();
        let Some(first) = rewards.next() else { return false };
        let tolerance = (ROUNDING * first.abs()).clamp(ROUNDING_RANGE[0], ROUNDING_RANGE[1]);
        rewards.any(|other| (other - first).abs() > tolerance)
    }

    /// All are 0 in a flat group, so no epsilon is needed.
    fn advantages(&self, kind: Advantages) -> Vec<Option<f64>> {
        let Some(centre) = mean(self.scored()).filter(|_| self.is_mixed()) else {
            return self.rewards.iter().map(|reward| reward.and(Some(0.0))).collect();
        };
        // `hypot` squares nothing, so tiny rewards do not underflow.
        let spread = self.scored().fold(0.0, |spread: f64, reward| spread.hypot(reward - centre));
        let scale = match kind {
            Advantages::Standardised => spread / (self.scored().count() as f64 - 1.0).sqrt(),
            Advantages::Centred => 1.0,
        };
        self.rewards.iter().map(|reward| reward.map(|reward| (reward - centre) / scale)).collect()
    }

    /// The replies that GRPO's loss sums over, by prompt.
    pub fn examples(&self, optim: &Optim) -> Vec<Example> {
        let mut examples: Vec<Example> = Vec::new();
        for (place, (trace, advantage)) in self.traces.iter().zip(self.advantages(optim.advantages)).enumerate() {
            let is_masked = optim.mask_cut_off && !trace.stopped;
            let Some(advantage) = advantage.filter(|_| !is_masked) else { continue };
            let continuation = Continuation {
                ids: trace.ids.clone(),
                weight: advantage as f32,
                sampled: Some(Sampled::on_policy(trace.logprobs.clone())),
                given: trace.given.clone(),
            };
            let prompt = self.own_prompts.get(place).unwrap_or(&self.prompt);
            match examples.last_mut().filter(|last| last.prompt == *prompt) {
                Some(last) => last.continuations.push(continuation),
                None => examples.push(Example { prompt: prompt.clone(), continuations: vec![continuation] }),
            }
        }
        examples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(rewards: &[Option<f64>]) -> Group {
        Group {
            rank: 0,
            prompt: vec![1],
            own_prompts: Vec::new(),
            traces: vec![Trace::default(); rewards.len()],
            rewards: rewards.into(),
        }
    }

    fn weights(rewards: &[Option<f64>]) -> Vec<f32> {
        let optim = crate::config::defaults().unwrap().optim;
        group(rewards).examples(&optim)[0].continuations.iter().map(|continuation| continuation.weight).collect()
    }

    #[test]
    fn a_flat_group_has_no_advantage_whatever_its_mean_rounds_to() {
        for rewards in [
            &[Some(0.35); 8][..],
            &[Some(0.1); 7],
            &[Some(1.0), None],
            &[None, None],
            &[Some(0.1 + 0.7), Some(0.8)],
            &[Some(f64::from(0.1f32 + 0.2)), Some(0.3)],
            &[Some(0.1 + 0.2 - 0.3), Some(0.0)],
        ] {
            let group = group(rewards);
            assert!(
                !group.is_mixed() && group.advantages(Advantages::Standardised).iter().flatten().all(|a| *a == 0.0)
            );
        }
    }

    #[test]
    fn advantages_do_not_depend_on_the_scale_of_rewards() {
        for scale in [1e12, 1.0, 1e-6] {
            assert_eq!(weights(&[scale, 0.0, 0.0, 0.0].map(Some)), [1.5, -0.5, -0.5, -0.5]);
        }
    }

    #[test]
    fn unscored_attempts_leave_both_the_group_and_p() {
        let weights = weights(&[Some(1.0), None, Some(0.0), Some(1.0)]);
        assert_eq!(weights.iter().map(|weight| (weight * 1e4).round()).collect::<Vec<_>>(), [5774.0, -11547.0, 5774.0]);
        assert_eq!(Successes::count(&[Some(true), None, Some(false)]).rate(), Some(0.5));
    }
}
