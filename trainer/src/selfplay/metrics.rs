//! A line of metrics.jsonl. docs/runs.md explains the fields; a mean over nothing is null.
//! Stored lines are read back as these types, so a field added later must be an `Option`.

use super::{
    turn::{QuestionRecord, Turn},
    update::Update,
};
use crate::{
    rollout::{attempts::Attempts, group::Group, meter::Seconds},
    support::statistics::{fraction_true, mean},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use stretch_model::{Effort, Trace};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Metrics {
    pub step: usize,
    /// Where contexts need them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_models: Option<BaseModelMetrics>,
    pub scaffolder: ScaffolderMetrics,
    pub learner: LearnerMetrics,
    pub solutions: Option<SolutionMetrics>,
    pub replay: ReplayMetrics,
    pub sampling: Option<SamplingMetrics>,
    pub seconds: Seconds,
    pub tokens_by_rank: Vec<usize>,
    pub lr: f64,
    pub level: usize,
    pub skipped_contexts: usize,
}

impl Metrics {
    pub fn generated_tokens(&self) -> usize {
        self.tokens_by_rank.iter().sum()
    }

    pub fn solution_tokens(&self) -> usize {
        self.solutions.as_ref().map_or(0, |solutions| solutions.tokens)
    }
}

/// Of a step's contexts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BaseModelMetrics {
    /// Those that got theirs in this step.
    pub found: usize,
    /// Those that still have none.
    pub missing: usize,
}

/// Of the authors' solutions that the Learner was trained on.
#[derive(Clone, Serialize, Deserialize)]
pub struct SolutionMetrics {
    pub questions: usize,
    pub tokens: usize,
    pub loss: Option<f64>,
}

/// Summed over the ranks.
#[derive(Clone, Serialize, Deserialize)]
pub struct SamplingMetrics {
    pub passes: usize,
    pub decode_steps: usize,
    pub mean_rows: Option<f64>,
}

impl SamplingMetrics {
    pub fn new(effort: Effort) -> Self {
        Self { passes: effort.passes, decode_steps: effort.decode_steps, mean_rows: effort.mean_rows() }
    }
}

/// Of what a policy sampled.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Sampled {
    mean_tokens: Option<f64>,
    /// The mean surprise of a sampled token, which estimates the entropy without bias.
    entropy: Option<f64>,
}

impl Sampled {
    fn new<'a>(traces: impl Iterator<Item = &'a Trace>) -> Self {
        let mut lengths = Vec::new();
        let mut surprise = 0.0;
        for trace in traces.filter(|trace| !trace.ids.is_empty()) {
            let given_tokens: usize = trace.given.iter().map(ExactSizeIterator::len).sum();
            lengths.push((trace.ids.len() - given_tokens) as f64);
            surprise -= trace.logprobs.iter().copied().map(f64::from).sum::<f64>();
        }
        let entropy = (!lengths.is_empty()).then(|| surprise / lengths.iter().sum::<f64>());
        Self { mean_tokens: mean(lengths), entropy }
    }
}

fn mean_parts(answers: &[&Attempts]) -> BTreeMap<String, f64> {
    let mut by_name: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for (name, part) in answers.iter().flat_map(|attempts| &attempts.grades).flat_map(|grade| &grade.parts) {
        by_name.entry(name.clone()).or_default().push(*part);
    }
    by_name.into_iter().filter_map(|(name, parts)| Some((name, mean(parts)?))).collect()
}

fn count_mixed(groups: &[Group]) -> usize {
    groups.iter().filter(|group| group.is_mixed()).count()
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScaffolderMetrics {
    pub questions: usize,
    pub valid: Option<f64>,
    pub p: Option<f64>,
    pub success_rates: Vec<f64>,
    pub reward: Option<f64>,
    pub mixed_groups: usize,
    unscored: usize,
    mended: Option<usize>,
    audit_failed: Option<f64>,
    ambiguous: Option<f64>,
    pub kinds: BTreeMap<String, usize>,
    pub repetition: Option<f64>,
    #[serde(flatten)]
    sampled: Sampled,
    #[serde(flatten)]
    update: Update,
}

impl ScaffolderMetrics {
    pub(super) fn new(turn: &Turn, trained: &[Group], update: Update) -> Self {
        let unmended = turn.questions().filter(|question| question.mended.is_none());
        let success_rates: Vec<f64> = unmended.filter_map(QuestionRecord::success_rate).collect();
        let audits = turn.questions().filter_map(|question| question.audit);
        let mut kinds = BTreeMap::new();
        for kind in turn.kinds() {
            *kinds.entry(kind.into()).or_default() += 1;
        }
        Self {
            questions: turn.questions().count(),
            valid: fraction_true(turn.questions().filter_map(QuestionRecord::is_valid)),
            p: mean(success_rates.iter().copied()),
            success_rates,
            reward: mean(turn.questions().filter_map(|question| question.reward)),
            mixed_groups: count_mixed(trained),
            unscored: turn.questions().filter(|question| question.is_valid().is_none()).count(),
            mended: Some(turn.questions().filter(|question| question.mended.is_some()).count()),
            audit_failed: fraction_true(audits.map(|passed| !passed)),
            ambiguous: fraction_true(turn.questions().filter_map(QuestionRecord::is_ambiguous)),
            kinds,
            repetition: turn.repetition,
            sampled: Sampled::new(turn.questions().map(|question| &question.trace)),
            update,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LearnerMetrics {
    pub attempts: usize,
    pub reward: Option<f64>,
    /// The mean of each named part of a user's reward, before its weight.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    rewards: BTreeMap<String, f64>,
    pub solved: Option<f64>,
    pub groups: usize,
    pub mixed_groups: usize,
    unscored: usize,
    pub cut_off: usize,
    pub doubtful: Option<usize>,
    bare_contexts: usize,
    prompt_tokens: Option<f64>,
    #[serde(flatten)]
    sampled: Sampled,
    #[serde(flatten)]
    update: Update,
}

impl LearnerMetrics {
    /// `trained` is the groups of those `answers` that `stretch.keep_p` lets through.
    pub(super) fn new(turn: &Turn, answers: &[&Attempts], trained: &[Group], update: Update) -> Self {
        let answered: Vec<&Group> = answers.iter().map(|attempts| &attempts.group).collect();
        let solved: usize = answers.iter().map(|attempts| attempts.successes.solved).sum();
        let traces: Vec<&Trace> = answered.iter().flat_map(|group| &group.traces).collect();
        let rewards: Vec<f64> = answered.iter().flat_map(|group| &group.rewards).flatten().copied().collect();
        let grades = turn.questions().flat_map(|question| &question.attempts).flat_map(|attempts| &attempts.grades);
        Self {
            attempts: traces.len(),
            reward: mean(rewards.iter().copied()),
            rewards: mean_parts(answers),
            solved: (!rewards.is_empty()).then(|| solved as f64 / rewards.len() as f64),
            groups: answered.len(),
            mixed_groups: count_mixed(trained),
            unscored: traces.len() - rewards.len(),
            cut_off: traces.iter().filter(|trace| !trace.stopped).count(),
            doubtful: Some(grades.filter(|grade| grade.doubtful).count()),
            bare_contexts: turn.questions().filter(|question| question.is_bare).count(),
            prompt_tokens: mean(answered.iter().map(|group| group.prompt.len() as f64)),
            sampled: Sampled::new(traces.into_iter()),
            update,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReplayMetrics {
    pub questions: usize,
    pub answers: usize,
    pub steps: usize,
    pub loss: Option<f64>,
}
