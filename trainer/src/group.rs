//! Answers to one prompt with their rewards. This is the only place that computes advantages.

use crate::config::{Reward, Stretch};
use stretch_model::{Continuation, Example, Trace};

#[derive(Clone)]
pub struct Group {
    pub prompt: Vec<u32>,
    pub traces: Vec<Trace>,
    /// `None` is unscored: it counts nowhere.
    pub rewards: Vec<Option<f64>>,
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

impl Group {
    fn scored(&self) -> impl Iterator<Item = f64> {
        self.rewards.iter().flatten().copied()
    }

    pub fn is_mixed(&self) -> bool {
        self.scored().zip(self.scored().skip(1)).any(|(a, b)| a != b)
    }

    /// p: the share of scored attempts that succeeded.
    pub fn success_rate(&self) -> Option<f64> {
        mean(self.scored().map(|reward| f64::from(reward >= 1.0)))
    }

    /// Standardised rewards, or `None` for a flat group. Flatness is exact equality, so no epsilon is needed.
    fn advantages(&self) -> Option<Vec<Option<f64>>> {
        let centre = mean(self.scored()).filter(|_| self.is_mixed())?;
        let spread = self.scored().fold(0.0, |spread: f64, reward| spread.hypot(reward - centre));
        let deviation = spread / (self.scored().count() as f64 - 1.0).sqrt();
        Some(self.rewards.iter().map(|reward| Some(((*reward)? - centre) / deviation)).collect())
    }

    /// What GRPO trains on. A flat group gives nothing, and so costs no backward pass.
    pub fn example(&self) -> Option<Example> {
        let continuation = |(trace, advantage): (&Trace, Option<f64>)| {
            Some(Continuation {
                ids: trace.ids.clone(),
                weight: advantage? as f32,
                sampled: Some(trace.logprobs.clone()),
                given: trace.given.clone(),
            })
        };
        let continuations = self.traces.iter().zip(self.advantages()?).filter_map(continuation).collect();
        Some(Example { prompt: self.prompt.clone(), continuations })
    }

    /// The Scaffolder's reward for the valid question that these are attempts at.
    pub fn question_reward(&self, settings: &Stretch) -> Option<f64> {
        let (tried, solved) = (self.scored().count(), self.scored().filter(|reward| *reward >= 1.0).count());
        // Both shares come from counts, so that k and m - k successes earn the same to the last bit.
        let [p, q] = [solved, tried - solved].map(|count| count as f64 / tried as f64);
        (tried > 0).then(|| match settings.reward {
            _ if solved == 0 || solved == tried => 0.0,
            Reward::Binary => 1.0,
            Reward::Difficulty => {
                p.powf(2.0 * settings.alpha * settings.target) * q.powf(2.0 * settings.alpha * (1.0 - settings.target))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(rewards: &[Option<f64>]) -> Group {
        Group { prompt: vec![1], traces: vec![Trace::default(); rewards.len()], rewards: rewards.into() }
    }

    fn weights(rewards: &[Option<f64>]) -> Vec<f32> {
        group(rewards).example().unwrap().continuations.iter().map(|continuation| continuation.weight).collect()
    }

    fn reward(solved: usize, tried: usize, change: impl Fn(&mut Stretch)) -> f64 {
        let mut settings = crate::config::defaults().unwrap().stretch;
        change(&mut settings);
        group(&(0..tried).map(|i| Some(f64::from(i < solved))).collect::<Vec<_>>()).question_reward(&settings).unwrap()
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
        assert_eq!(group(&[None; 2]).question_reward(&crate::config::defaults().unwrap().stretch), None);
    }

    #[test]
    fn the_difficulty_reward_has_the_papers_values() {
        assert_eq!([0, 1, 4, 7, 8].map(|solved| reward(solved, 8, |_| {})), [0.0, 0.109375, 0.25, 0.109375, 0.0]);
        assert_eq!(reward(1, 6, |settings| settings.alpha = 1.3), reward(5, 6, |settings| settings.alpha = 1.3));
    }

    #[test]
    fn the_ablations_move_the_peak_or_flatten_it() {
        for (target, peak) in [(0.2, 2), (0.8, 8)] {
            let at = |solved: &usize| reward(*solved, 10, |settings| settings.target = target);
            assert_eq!((0..=10).max_by(|a, b| at(a).total_cmp(&at(b))), Some(peak));
        }
        assert_eq!(
            [0, 1, 4, 8].map(|solved| reward(solved, 8, |settings| settings.reward = Reward::Binary)),
            [0.0, 1.0, 1.0, 0.0]
        );
    }
}
