//! Why a step had no mixed group, and what to try.

use crate::train::{
    metrics::Metrics,
    transcript::{Line, Role},
};
use std::collections::BTreeMap;
use stretch_domains::printable;

pub fn diagnose(metrics: &Metrics, transcript: &[Line]) -> String {
    let (attempts, questions): (Vec<&Line>, Vec<&Line>) =
        transcript.iter().partition(|line| line.role == Role::Learner);
    if questions.is_empty() && metrics.base_models.is_some_and(|models| models.missing > 0) {
        return "No context had an answer or a base model: add answers, or use a judge as the verifier".into();
    }
    if questions.is_empty() {
        return "Every context was too long: raise sampling.max_prompt_tokens".into();
    }
    if attempts.is_empty() {
        let cause = "The Scaffolder wrote no valid question: try a larger backbone or more warmup.steps";
        return with_commonest_reason(cause, &questions);
    }
    if attempts.iter().all(|line| line.reward.is_none()) {
        return with_commonest_reason("No attempt was scored", &attempts);
    }
    if metrics.learner.solved.is_none() {
        return with_commonest_reason("The attempts at each prompt all earn the same: check the rewards", &attempts);
    }
    if metrics.learner.solved == Some(0.0) {
        let warmup = if metrics.scaffolder.is_some() { ", more warmup.steps" } else { "" };
        let cause =
            format!("The Learner solved nothing: try a larger backbone{warmup} or more sampling.max_new_tokens");
        return with_commonest_reason(&cause, &attempts);
    }
    "The Learner's attempts all agree: try harder contexts or a higher sampling.temperature".into()
}

fn with_commonest_reason(cause: &str, lines: &[&Line]) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for line in lines {
        *counts.entry(&line.reason).or_default() += 1;
    }
    let (commonest, _) = counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or_default();
    format!("{cause}. The commonest reason in the last step was \"{}\"", printable(commonest))
}
