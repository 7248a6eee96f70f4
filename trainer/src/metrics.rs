//! A line of metrics.jsonl. docs/runs.md explains the fields; a mean over nothing is null.

use crate::{
    group::{Group, mean},
    meter::Seconds,
    turn::Turn,
    update::Update,
};
use serde::Serialize;
use std::collections::BTreeMap;
use stretch_domains::Rejection;
use stretch_model::Trace;

#[derive(Serialize)]
pub struct Metrics {
    pub step: usize,
    pub scaffolder: ScaffolderMetrics,
    pub learner: LearnerMetrics,
    pub replay: ReplayMetrics,
    pub seconds: Seconds,
    pub tokens_by_rank: Vec<usize>,
    pub lr: f64,
    pub level: usize,
    pub skipped_contexts: usize,
}

/// Of what a policy sampled.
#[derive(Serialize)]
struct Sampled {
    mean_tokens: Option<f64>,
    /// The mean surprise of a sampled token, which estimates the entropy without bias.
    entropy: Option<f64>,
}

impl Sampled {
    fn new<'a>(traces: impl Iterator<Item = &'a Trace>) -> Self {
        let (mut lengths, mut surprise) = (Vec::new(), 0.0);
        for trace in traces.filter(|trace| !trace.ids.is_empty()) {
            lengths.push((trace.ids.len() - trace.given.iter().map(ExactSizeIterator::len).sum::<usize>()) as f64);
            surprise -= trace.logprobs.iter().copied().map(f64::from).sum::<f64>();
        }
        let entropy = (!lengths.is_empty()).then(|| surprise / lengths.iter().sum::<f64>());
        Self { mean_tokens: mean(lengths), entropy }
    }
}

#[derive(Serialize)]
pub struct ScaffolderMetrics {
    questions: usize,
    pub valid: Option<f64>,
    pub p: Option<f64>,
    success_rates: Vec<f64>,
    pub reward: Option<f64>,
    pub mixed_groups: usize,
    unscored: usize,
    audit_failed: Option<f64>,
    ambiguous: Option<f64>,
    kinds: BTreeMap<String, usize>,
    repetition: Option<f64>,
    #[serde(flatten)]
    sampled: Sampled,
    #[serde(flatten)]
    update: Update,
}

impl ScaffolderMetrics {
    pub fn new(turn: &Turn, trained: &[Group], update: Update) -> Self {
        let outcomes: Vec<_> = turn.proposals().map(|(round, index)| round.outcome(index)).collect();
        let is_unscored = |outcome: &&Result<&Group, Rejection>| matches!(outcome, Err(Rejection::Unscored(_)));
        let mut kinds = BTreeMap::new();
        turn.kinds().for_each(|kind| *kinds.entry(kind.into()).or_default() += 1);
        let success_rates: Vec<f64> =
            outcomes.iter().flatten().filter_map(|attempts| attempts.success_rate()).collect();
        Self {
            questions: outcomes.len(),
            valid: mean(
                outcomes.iter().filter(|outcome| !is_unscored(outcome)).map(|outcome| f64::from(outcome.is_ok())),
            ),
            p: mean(success_rates.iter().copied()),
            success_rates,
            reward: mean(turn.proposals().filter_map(|(round, index)| round.proposals[index].reward)),
            mixed_groups: trained.iter().filter(|group| group.is_mixed()).count(),
            unscored: outcomes.iter().filter(is_unscored).count(),
            audit_failed: mean(
                turn.proposals().filter_map(|(round, index)| Some(f64::from(!round.proposals[index].audit?))),
            ),
            ambiguous: mean(
                turn.proposals()
                    .filter_map(|(round, index)| Some(f64::from(round.attempts_at(index)?.ambiguity.is_some()))),
            ),
            kinds,
            repetition: turn.repetition,
            sampled: Sampled::new(turn.proposals().map(|(round, index)| &round.proposals[index].trace)),
            update,
        }
    }
}

#[derive(Serialize)]
pub struct LearnerMetrics {
    attempts: usize,
    pub reward: Option<f64>,
    solved: Option<f64>,
    groups: usize,
    pub mixed_groups: usize,
    unscored: usize,
    cut_off: usize,
    bare_contexts: usize,
    prompt_tokens: Option<f64>,
    #[serde(flatten)]
    sampled: Sampled,
    #[serde(flatten)]
    update: Update,
}

impl LearnerMetrics {
    /// `trained` is those of the `answered` groups that `stretch.keep_p` lets through.
    pub fn new(lesson: &Turn, answered: &[&Group], trained: &[&Group], update: Update) -> Self {
        let (rewards, traces) =
            (|| answered.iter().flat_map(|group| &group.rewards), || answered.iter().flat_map(|group| &group.traces));
        Self {
            attempts: rewards().count(),
            reward: mean(rewards().flatten().copied()),
            solved: mean(rewards().flatten().map(|reward| f64::from(*reward >= 1.0))),
            groups: answered.len(),
            mixed_groups: trained.iter().filter(|group| group.is_mixed()).count(),
            unscored: rewards().filter(|reward| reward.is_none()).count(),
            cut_off: traces().filter(|trace| !trace.stopped).count(),
            bare_contexts: lesson.rounds.iter().filter(|round| round.is_bare).count(),
            prompt_tokens: mean(answered.iter().map(|group| group.prompt.len() as f64)),
            sampled: Sampled::new(traces()),
            update,
        }
    }
}

#[derive(Serialize)]
pub struct ReplayMetrics {
    pub questions: usize,
    pub answers: usize,
    pub steps: usize,
    pub loss: Option<f64>,
}
