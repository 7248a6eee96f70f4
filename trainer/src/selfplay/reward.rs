//! What a question earns. docs/method.md has the formulas.

use super::turn::{QuestionRecord, Turn};
use crate::{
    config::{Reward, Stretch},
    rollout::group::Successes,
    support::{keys::Key, statistics::mean},
};
use std::collections::HashSet;
use stretch_domains::Rejection;

/// Two texts are worded alike if they share this much of their pairs of neighbouring words.
const ALIKE: f64 = 0.5;
/// A text is compared with at most this many others, which keeps the cost linear.
const MAX_COMPARED: usize = 256;

pub fn reward_questions(turn: &mut Turn, settings: &Stretch) {
    let written = turn.questions().filter(|question| question.is_written());
    let texts: Vec<&str> = written.map(|question| question.text.as_str()).collect();
    let repetitions = repetition(&texts);
    turn.repetition = mean(repetitions.iter().copied());

    let mut repetitions = repetitions.into_iter();
    for group in &mut turn.groups {
        let longest = group.questions.iter().filter_map(|question| question.solution_length).fold(0.0, f64::max);
        for question in &mut group.questions {
            let repetition = if question.is_written() { repetitions.next() } else { None };
            let length_share = question.solution_length.map_or(1.0, |length| length / longest);
            question.reward = reward_of(question, settings, length_share, repetition.unwrap_or(0.0));
        }
    }
}

/// Within each group.
pub fn shuffle_rewards(turn: &mut Turn, key: Key) {
    for group in &mut turn.groups {
        let mut rewards: Vec<_> = group.questions.iter().map(|question| question.reward).collect();
        key.at(group.lineage.index).shuffle(&mut rewards);
        for (question, reward) in group.questions.iter_mut().zip(rewards) {
            question.reward = reward;
        }
    }
}

/// `None` if it is unscored.
fn reward_of(question: &QuestionRecord, settings: &Stretch, length_share: f64, repetition: f64) -> Option<f64> {
    match (&question.outcome, &question.own_reward) {
        (Err(Rejection::Unscored(_)), _) | (_, Some(Err(Rejection::Unscored(_)))) => None,
        (Err(Rejection::Invalid(_)), _) | (_, Some(Err(Rejection::Invalid(_)))) => Some(settings.invalid_reward),
        _ if question.mended.is_some() => Some(settings.invalid_reward),
        (_, Some(Ok(own_reward))) => Some(*own_reward),
        (Ok(successes), None) => question_reward(settings, *successes, length_share, repetition),
    }
}

/// For a valid question; `None` if no attempt at it was scored.
fn question_reward(settings: &Stretch, successes: Successes, length_share: f64, repetition: f64) -> Option<f64> {
    let for_being_solved = settings.solved_reward * successes.rate()?;
    let for_length = length_share.powf(settings.length_power);
    let penalty = settings.repetition_penalty * repetition;
    Some(((difficulty_reward(settings, successes) + for_being_solved) * for_length - penalty).max(0.0))
}

fn difficulty_reward(settings: &Stretch, Successes { solved, tried }: Successes) -> f64 {
    if solved == 0 {
        return settings.floor;
    }
    if solved == tried {
        return 0.0;
    }
    // Both shares come from counts, so that k and m - k successes earn the same to the last bit.
    let p = solved as f64 / tried as f64;
    let q = (tried - solved) as f64 / tried as f64;
    let Stretch { alpha, target, .. } = settings;
    match settings.reward {
        Reward::Difficulty => p.powf(2.0 * alpha * target) * q.powf(2.0 * alpha * (1.0 - target)),
        Reward::Binary => 1.0,
        Reward::Failure => q,
        Reward::Uncertainty => 2.0 * p.min(q),
    }
}

fn word_pairs(text: &str) -> HashSet<String> {
    // The empty word gives a text of one word a pair.
    let words: Vec<&str> = [""].into_iter().chain(text.split_whitespace()).collect();
    words.windows(2).map(|pair| pair.join(" ")).collect()
}

fn are_alike(a: &HashSet<String>, b: &HashSet<String>) -> bool {
    a.intersection(b).count() as f64 >= ALIKE * a.union(b).count() as f64
}

/// For each text, the share of the others that are worded like it.
fn repetition(texts: &[&str]) -> Vec<f64> {
    let all: Vec<_> = texts.iter().map(|text| word_pairs(text)).collect();
    let compared = all.len().saturating_sub(1).min(MAX_COMPARED);
    let share = |index: usize| {
        let others = (1..=compared).map(|offset| &all[(index + offset) % all.len()]);
        let alike = others.filter(|other| are_alike(&all[index], other)).count();
        alike as f64 / compared.max(1) as f64
    };
    (0..all.len()).map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With the paper's reward.
    fn defaults() -> Stretch {
        Stretch { solved_reward: 0.0, length_power: 0.0, ..crate::config::defaults().unwrap().stretch }
    }

    fn reward(settings: &Stretch, solved: usize, tried: usize) -> f64 {
        question_reward(settings, Successes { solved, tried }, 1.0, 0.0).unwrap()
    }

    #[test]
    fn the_difficulty_reward_has_the_papers_values() {
        assert_eq!([0, 1, 4, 7, 8].map(|solved| reward(&defaults(), solved, 8)), [0.0, 0.109375, 0.25, 0.109375, 0.0]);
        let sharper = Stretch { alpha: 1.3, ..defaults() };
        assert_eq!(reward(&sharper, 1, 6), reward(&sharper, 5, 6));
        assert_eq!(question_reward(&defaults(), Successes { solved: 0, tried: 0 }, 1.0, 0.0), None);
    }

    #[test]
    fn the_ablations_move_the_peak_or_change_the_shape() {
        for (target, peak) in [(0.2, 2), (0.8, 8)] {
            let at = |solved: &usize| reward(&Stretch { target, ..defaults() }, *solved, 10);
            assert_eq!((0..=10).max_by(|a, b| at(a).total_cmp(&at(b))), Some(peak));
        }
        for (shape, expected) in [
            (Reward::Binary, [0.0, 1.0, 1.0, 1.0, 0.0]),
            (Reward::Failure, [0.0, 0.875, 0.5, 0.25, 0.0]),
            (Reward::Uncertainty, [0.0, 0.25, 1.0, 0.5, 0.0]),
        ] {
            let settings = Stretch { reward: shape, ..defaults() };
            assert_eq!([0, 1, 4, 6, 8].map(|solved| reward(&settings, solved, 8)), expected);
        }
    }

    #[test]
    fn the_floor_pays_only_at_zero() {
        assert_eq!([0, 4, 8].map(|solved| reward(&Stretch { floor: 0.1, ..defaults() }, solved, 8)), [0.1, 0.25, 0.0]);
    }

    #[test]
    fn of_questions_that_are_always_solved_the_one_with_the_longer_solution_earns_more() {
        let settings = Stretch { solved_reward: 0.125, length_power: 2.0, ..defaults() };
        let earned = |(solved, share)| question_reward(&settings, Successes { solved, tried: 8 }, share, 0.0).unwrap();
        assert_eq!([(8, 0.5), (8, 1.0), (4, 1.0), (0, 1.0)].map(earned), [0.03125, 0.125, 0.3125, 0.0]);
    }

    #[test]
    fn repetition_is_the_share_of_other_texts_worded_alike() {
        assert_eq!(repetition(&["x must be at most 3", "x must be at most 4", "y is fixed at 2"]), [0.5, 0.5, 0.0]);
        assert_eq!((repetition(&["alone"]), repetition(&[])), (vec![0.0], vec![]));
        let penalised = Stretch { reward: Reward::Uncertainty, repetition_penalty: 1.0, ..defaults() };
        let earned = |share| question_reward(&penalised, Successes { solved: 2, tried: 8 }, 1.0, share);
        assert_eq!([0.25, 1.0].map(earned), [Some(0.25), Some(0.0)]);
    }
}
