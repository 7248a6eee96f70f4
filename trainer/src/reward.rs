//! What questions and answers earn. docs/method.md has the formulas.

use crate::config::{Reward, Stretch};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use stretch_domains::Grade;

/// What is left of a kind's count after a step.
const DECAY: f64 = 0.9;
/// Two texts are worded alike if they share this much of their pairs of neighbouring words.
const ALIKE: f64 = 0.5;
/// A text is compared with at most this many others, which keeps the cost linear.
const MAX_COMPARED: usize = 256;

/// How often the Scaffolder has lately written each kind of question.
#[derive(Default, Serialize, Deserialize)]
pub struct KindCounts(BTreeMap<String, f64>);

impl KindCounts {
    pub fn add_step<'a>(&mut self, kinds: impl Iterator<Item = &'a str>) {
        self.0.values_mut().for_each(|count| *count *= DECAY);
        kinds.for_each(|kind| *self.0.entry(kind.into()).or_default() += 1.0);
    }

    pub fn of(&self, kind: &str) -> f64 {
        self.0.get(kind).copied().unwrap_or_default()
    }
}

/// For each text, the share of the others that are worded like it.
pub fn repetition(texts: &[&str]) -> Vec<f64> {
    let pairs_of = |text: &&str| -> HashSet<String> {
        let words: Vec<&str> = [""].into_iter().chain(text.split_whitespace()).collect();
        words.windows(2).map(|pair| pair.join(" ")).collect()
    };
    let all: Vec<_> = texts.iter().map(pairs_of).collect();
    let compared = all.len().saturating_sub(1).min(MAX_COMPARED);
    let share = |(index, own): (usize, &HashSet<String>)| {
        let others = (1..=compared).map(|offset| &all[(index + offset) % all.len()]);
        let alike =
            others.filter(|other| own.intersection(other).count() as f64 >= ALIKE * own.union(other).count() as f64);
        alike.count() as f64 / compared.max(1) as f64
    };
    all.iter().enumerate().map(share).collect()
}

impl Stretch {
    fn difficulty_reward(&self, solved: usize, tried: usize) -> f64 {
        // Both shares come from counts, so that k and m - k successes earn the same to the last bit.
        let [p, q] = [solved, tried - solved].map(|count| count as f64 / tried as f64);
        match self.reward {
            _ if solved == 0 => self.floor,
            _ if solved == tried => 0.0,
            Reward::Difficulty => {
                p.powf(2.0 * self.alpha * self.target) * q.powf(2.0 * self.alpha * (1.0 - self.target))
            }
            Reward::Binary => 1.0,
            Reward::Failure => q,
            Reward::Uncertainty => 2.0 * p.min(q),
        }
    }

    /// For a valid question; `None` if no attempt at it was scored.
    pub fn question_reward(&self, (solved, tried): (usize, usize), kind_count: f64, repetition: f64) -> Option<f64> {
        let novel = |reward: f64| reward / (1.0 + self.novelty * kind_count);
        (tried > 0)
            .then(|| (novel(self.difficulty_reward(solved, tried)) - self.repetition_penalty * repetition).max(0.0))
    }

    pub fn answer_reward(&self, grade: &Grade) -> Option<f64> {
        let failure = if grade.malformed { self.malformed_reward } else { self.wrong_reward };
        grade.score.map(|score| if score > 0.0 { score } else { failure })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(change: impl Fn(&mut Stretch)) -> Stretch {
        let mut settings = crate::config::defaults().unwrap().stretch;
        change(&mut settings);
        settings
    }

    fn reward(solved: usize, tried: usize, change: impl Fn(&mut Stretch)) -> f64 {
        settings(change).question_reward((solved, tried), 0.0, 0.0).unwrap()
    }

    #[test]
    fn the_difficulty_reward_has_the_papers_values() {
        assert_eq!([0, 1, 4, 7, 8].map(|solved| reward(solved, 8, |_| {})), [0.0, 0.109375, 0.25, 0.109375, 0.0]);
        assert_eq!(reward(1, 6, |settings| settings.alpha = 1.3), reward(5, 6, |settings| settings.alpha = 1.3));
        assert_eq!(settings(|_| {}).question_reward((0, 0), 0.0, 0.0), None);
    }

    #[test]
    fn the_ablations_move_the_peak_or_change_the_shape() {
        for (target, peak) in [(0.2, 2), (0.8, 8)] {
            let at = |solved: &usize| reward(*solved, 10, |settings| settings.target = target);
            assert_eq!((0..=10).max_by(|a, b| at(a).total_cmp(&at(b))), Some(peak));
        }
        for (shape, expected) in [
            (Reward::Binary, [0.0, 1.0, 1.0, 1.0, 0.0]),
            (Reward::Failure, [0.0, 0.875, 0.5, 0.25, 0.0]),
            (Reward::Uncertainty, [0.0, 0.25, 1.0, 0.5, 0.0]),
        ] {
            assert_eq!([0, 1, 4, 6, 8].map(|solved| reward(solved, 8, |settings| settings.reward = shape)), expected);
        }
    }

    #[test]
    fn the_floor_pays_only_at_zero_and_a_common_kind_earns_less() {
        assert_eq!([0, 4, 8].map(|solved| reward(solved, 8, |settings| settings.floor = 0.1)), [0.1, 0.25, 0.0]);
        let mut counts = KindCounts::default();
        counts.add_step(["gap"; 10].into_iter());
        counts.add_step(["ratio"].into_iter());
        let novel = settings(|settings| settings.novelty = 1.0);
        let earned =
            ["gap", "ratio", "budget"].map(|kind| novel.question_reward((4, 8), counts.of(kind), 0.0).unwrap());
        assert_eq!(earned, [0.025, 0.125, 0.25]);
    }

    #[test]
    fn repetition_is_the_share_of_other_texts_worded_alike() {
        assert_eq!(repetition(&["x must be at most 3", "x must be at most 4", "y is fixed at 2"]), [0.5, 0.5, 0.0]);
        assert_eq!((repetition(&["alone"]), repetition(&[])), (vec![0.0], vec![]));
        let penalised =
            settings(|settings| (settings.reward, settings.repetition_penalty) = (Reward::Uncertainty, 1.0));
        assert_eq!([0.25, 1.0].map(|share| penalised.question_reward((2, 8), 0.0, share)), [Some(0.25), Some(0.0)]);
    }
}
