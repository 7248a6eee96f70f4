//! Replies to one prompt with their rewards. This is the only place that computes advantages.

use crate::{
    config::{Advantages, Optim},
    support::statistics::mean,
};
use serde::{Deserialize, Serialize};
use stretch_model::{Continuation, Example, Sampled, Trace};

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

impl Group {
    pub fn scored(&self) -> impl Iterator<Item = f64> {
        self.rewards.iter().flatten().copied()
    }

    pub fn is_mixed(&self) -> bool {
        let mut rewards = self.scored();
        rewards.next().is_some_and(|first| rewards.any(|other| other != first))
    }

    /// `success` is the least reward that counts.
    pub fn successes(&self, success: f64) -> Successes {
        Successes { solved: self.scored().filter(|reward| *reward >= success).count(), tried: self.scored().count() }
    }

    /// All are 0 in a flat group. Flatness is exact equality, so no epsilon is needed.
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

    /// The replies that GRPO's loss sums over, if any.
    pub fn example(&self, optim: &Optim) -> Option<Example> {
        let mut continuations = Vec::new();
        for (trace, advantage) in self.traces.iter().zip(self.advantages(optim.advantages)) {
            let is_masked = optim.mask_cut_off && !trace.stopped;
            let Some(advantage) = advantage.filter(|_| !is_masked) else { continue };
            continuations.push(Continuation {
                ids: trace.ids.clone(),
                weight: advantage as f32,
                sampled: Some(Sampled::on_policy(trace.logprobs.clone())),
                given: trace.given.clone(),
            });
        }
        (!continuations.is_empty()).then(|| Example { prompt: self.prompt.clone(), continuations })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(rewards: &[Option<f64>]) -> Group {
        Group { rank: 0, prompt: vec![1], traces: vec![Trace::default(); rewards.len()], rewards: rewards.into() }
    }

    fn weights(rewards: &[Option<f64>]) -> Vec<f32> {
        let optim = crate::config::defaults().unwrap().optim;
        group(rewards).example(&optim).unwrap().continuations.iter().map(|continuation| continuation.weight).collect()
    }

    #[test]
    fn a_flat_group_has_no_advantage_whatever_its_mean_rounds_to() {
        for rewards in [&[Some(0.35); 8][..], &[Some(0.1); 7], &[Some(1.0), None], &[None, None]] {
            let group = group(rewards);
            assert!(
                !group.is_mixed() && group.advantages(Advantages::Standardised).iter().flatten().all(|a| *a == 0.0)
            );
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
        assert_eq!(
            group(&[[Some(1.0); 3].as_slice(), &[Some(0.0); 3], &[None; 2]].concat()).successes(1.0).rate(),
            Some(0.5)
        );
    }
}
