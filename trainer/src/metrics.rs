//! A line of metrics.jsonl. docs/runs.md explains the fields; a mean over nothing is null.

use crate::{
    config::Stretch,
    group::{Group, mean},
    turn::Turn,
    update::Update,
};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Instant,
};
use stretch_domains::{Domain, Rejection};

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

#[derive(Serialize)]
pub struct ScaffolderMetrics {
    questions: usize,
    pub valid: Option<f64>,
    pub p: Option<f64>,
    pub reward: Option<f64>,
    pub mixed_groups: usize,
    unscored: usize,
    audit_failed: Option<f64>,
    ambiguous: Option<f64>,
    kinds: BTreeMap<String, usize>,
    #[serde(flatten)]
    update: Update,
}

impl ScaffolderMetrics {
    pub fn new<D: Domain>(turn: &Turn<D>, trained: &[Group], settings: &Stretch, update: Update) -> Self {
        let outcomes: Vec<_> = turn.proposals().map(|(round, index)| round.outcome(index)).collect();
        let is_unscored = |outcome: &&Result<&Group, Rejection>| matches!(outcome, Err(Rejection::Unscored(_)));
        let mut kinds = BTreeMap::new();
        for posed in turn.proposals().flat_map(|(round, index)| &round.proposals[index].posed) {
            *kinds.entry(posed.question.kind.clone()).or_default() += 1;
        }
        Self {
            questions: outcomes.len(),
            valid: mean(
                outcomes.iter().filter(|outcome| !is_unscored(outcome)).map(|outcome| f64::from(outcome.is_ok())),
            ),
            p: mean(outcomes.iter().flatten().filter_map(|attempts| attempts.success_rate())),
            reward: mean(turn.proposals().filter_map(|(round, index)| round.reward(index, settings))),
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
            update,
        }
    }
}

#[derive(Serialize)]
pub struct LearnerMetrics {
    attempts: usize,
    pub reward: Option<f64>,
    pub mixed_groups: usize,
    unscored: usize,
    cut_off: usize,
    bare_contexts: usize,
    #[serde(flatten)]
    update: Update,
}

impl LearnerMetrics {
    pub fn new<D: Domain>(lesson: &Turn<D>, trained: &[&Group], update: Update) -> Self {
        let rewards = || trained.iter().flat_map(|group| &group.rewards);
        Self {
            attempts: rewards().count(),
            reward: mean(rewards().flatten().copied()),
            mixed_groups: trained.iter().filter(|group| group.is_mixed()).count(),
            unscored: rewards().filter(|reward| reward.is_none()).count(),
            cut_off: trained.iter().flat_map(|group| &group.traces).filter(|trace| !trace.stopped).count(),
            bare_contexts: lesson.bare,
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

#[derive(Serialize)]
pub struct Seconds {
    sampling: f64,
    grading: f64,
    update: f64,
    pub total: f64,
}

#[derive(Default)]
pub struct Stopwatch {
    nanoseconds: AtomicU64,
}

impl Stopwatch {
    pub fn time<R>(&self, work: impl FnOnce() -> R) -> R {
        let (start, result) = (Instant::now(), work());
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        result
    }

    fn take(&self) -> f64 {
        self.nanoseconds.swap(0, Relaxed) as f64 / 1e9
    }
}

/// The time and the generated tokens of one step.
#[derive(Default)]
pub struct Meter {
    pub sampling: Stopwatch,
    pub grading: Stopwatch,
    pub update: Stopwatch,
    tokens: AtomicUsize,
}

impl Meter {
    pub fn count(&self, tokens: usize) {
        self.tokens.fetch_add(tokens, Relaxed);
    }

    /// What was measured since the last call.
    pub fn take(&self, started: Instant) -> (Seconds, usize) {
        let [sampling, grading, update] = [&self.sampling, &self.grading, &self.update].map(Stopwatch::take);
        (Seconds { sampling, grading, update, total: started.elapsed().as_secs_f64() }, self.tokens.swap(0, Relaxed))
    }
}
