//! Replies to one prompt with their rewards. This is the only place that computes advantages.

use crate::support::statistics::mean;
use serde::{Deserialize, Serialize};
use stretch_model::{Continuation, Example, Trace};

#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    /// The rank that sampled it, and so trains on it.
    pub rank: usize,
    pub prompt: Vec<u32>,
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
    /// The method's p.
    pub fn rate(self) -> Option<f64> {
        (self.tried > 0).then(|| self.solved as f64 / self.tried as f64)
    }
}

pub fn is_success(reward: f64) -> bool {
    reward >= 1.0
}

impl Group {
    fn scored(&self) -> impl Iterator<Item = f64> {
        self.rewards.iter().flatten().copied()
    }

    pub fn is_mixed(&self) -> bool {
        let mut rewards = self.scored();
        rewards.next().is_some_and(|first| rewards.any(|other| other != first))
    }

    pub fn successes(&self) -> Successes {
        Successes { solved: self.scored().filter(|reward| is_success(*reward)).count(), tried: self.scored().count() }
    }

    pub fn success_rate(&self) -> Option<f64> {
        self.successes().rate()
    }

    /// Standardised rewards, or `None` for a flat group. Flatness is exact equality, so no epsilon is needed.
    fn advantages(&self) -> Option<Vec<Option<f64>>> {
        if !self.is_mixed() {
            return None;
        }
        let centre = mean(self.scored())?;
        // `hypot` squares nothing, so tiny rewards do not underflow.
        let spread = self.scored().fold(0.0, |spread: f64, reward| spread.hypot(reward - centre));
        let deviation = spread / (self.scored().count() as f64 - 1.0).sqrt();
        let standardise = |reward: f64| (reward - centre) / deviation;
        Some(self.rewards.iter().map(|reward| reward.map(standardise)).collect())
    }

    /// What GRPO trains on. A flat group gives nothing, and so costs no backward pass.
    pub fn example(&self) -> Option<Example> {
        let mut continuations = Vec::new();
        for (trace, advantage) in self.traces.iter().zip(self.advantages()?) {
            let Some(advantage) = advantage else { continue };
            continuations.push(Continuation {
                ids: trace.ids.clone(),
                weight: advantage as f32,
                sampled: Some(trace.logprobs.clone()),
                given: trace.given.clone(),
            });
        }
        Some(Example { prompt: self.prompt.clone(), continuations })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(rewards: &[Option<f64>]) -> Group {
        Group { rank: 0, prompt: vec![1], traces: vec![Trace::default(); rewards.len()], rewards: rewards.into() }
    }

    fn weights(rewards: &[Option<f64>]) -> Vec<f32> {
        group(rewards).example().unwrap().continuations.iter().map(|continuation| continuation.weight).collect()
    }

    #[test]
    fn a_flat_group_is_not_trained_on_whatever_its_mean_rounds_to() {
        for rewards in [&[Some(0.35); 8][..], &[Some(0.1); 7], &[Some(1.0), None], &[None, None]] {
            assert!(group(rewards).example().is_none());
        }
    }

    #[test]
    fn advantages_do_not_depend_on_the_scale_of_rewards() {
        for scale in [1.0, 1e-6, 1e-200] {
            assert_eq!(weights(&[scale, 0.0, 0.0, 0.0].map(Some)), [1.5, -0.5, -0.5, -0.5]);
        }
    }

    #[test]
    fn unscored_attempts_leave_both_the_group_and_p() {
        let weights = weights(&[Some(1.0), None, Some(0.0), Some(1.0)]);
        assert_eq!(weights.iter().map(|weight| (weight * 1e4).round()).collect::<Vec<_>>(), [5774.0, -11547.0, 5774.0]);
        assert_eq!(group(&[[Some(1.0); 3].as_slice(), &[Some(0.0); 3], &[None; 2]].concat()).success_rate(), Some(0.5));
    }
}
