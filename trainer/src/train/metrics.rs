//! A line of metrics.jsonl. docs/runs.md explains the fields; a mean over nothing is null.
//! Stored lines are read back as these types, so a field added later must be an `Option`.
//! Plain GRPO leaves out what only self-play has.

use super::update::Update;
use crate::{
    rollout::{
        attempts::{Attempts, mean_parts},
        group::Group,
        meter::{Measured, Seconds},
    },
    support::{
        progress::figure,
        statistics::{fraction_true, mean},
    },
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaffolder: Option<ScaffolderMetrics>,
    pub learner: LearnerMetrics,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solutions: Option<SolutionMetrics>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayMetrics>,
    pub sampling: Option<SamplingMetrics>,
    pub seconds: Seconds,
    pub tokens_by_rank: Vec<usize>,
    pub lr: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<usize>,
    pub skipped_contexts: usize,
}

impl Metrics {
    pub fn new(step: usize, learner: LearnerMetrics, measured: Measured, lr: f64, skipped_contexts: usize) -> Self {
        let Measured { seconds, tokens_by_rank, effort } = measured;
        let Effort { passes, decode_steps, decode_seconds, .. } = effort;
        let sampling = Some(SamplingMetrics { passes, decode_steps, decode_seconds, mean_rows: effort.mean_rows() });
        Self { step, learner, sampling, seconds, tokens_by_rank, lr, skipped_contexts, ..Self::default() }
    }

    /// The p of each valid question, or in plain GRPO of each row.
    pub fn success_rates(&self) -> &[f64] {
        let of_questions = self.scaffolder.as_ref().map(|scaffolder| &scaffolder.success_rates);
        of_questions.or(self.learner.success_rates.as_ref()).map_or(&[], Vec::as_slice)
    }

    pub fn mean_p(&self) -> Option<f64> {
        mean(self.success_rates().iter().copied())
    }

    /// For the progress line.
    pub fn in_brief(&self) -> String {
        let valid = self.scaffolder.as_ref().map(|scaffolder| format!("valid {}, ", figure(scaffolder.valid)));
        let p =
            (self.scaffolder.is_some() || self.mean_p().is_some()).then(|| format!("p {}, ", figure(self.mean_p())));
        format!("{}{}reward {}", p.unwrap_or_default(), valid.unwrap_or_default(), figure(self.learner.reward))
    }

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
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SamplingMetrics {
    pub passes: usize,
    pub decode_steps: usize,
    pub mean_rows: Option<f64>,
    #[serde(skip)]
    pub decode_seconds: f64,
}

/// Of what a policy sampled.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sampled {
    mean_tokens: Option<f64>,
    /// The mean surprise of a sampled token, which estimates the entropy without bias.
    entropy: Option<f64>,
}

impl Sampled {
    pub fn new<'a>(traces: impl Iterator<Item = &'a Trace>) -> Self {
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

pub fn count_mixed(groups: &[Group]) -> usize {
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
    pub unscored: usize,
    pub mended: Option<usize>,
    pub audit_failed: Option<f64>,
    pub ambiguous: Option<f64>,
    pub kinds: BTreeMap<String, usize>,
    pub repetition: Option<f64>,
    /// The shares of contexts that were mastered questions, and that went without the domain's usual idea.
    pub grown: Option<f64>,
    pub unaided: Option<f64>,
    #[serde(flatten)]
    pub sampled: Sampled,
    #[serde(flatten)]
    pub update: Update,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LearnerMetrics {
    pub attempts: usize,
    pub reward: Option<f64>,
    /// The mean of each named part of a user's reward, before its weight.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    rewards: BTreeMap<String, f64>,
    pub solved: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub success_rates: Option<Vec<f64>>,
    pub groups: usize,
    pub mixed_groups: usize,
    unscored: usize,
    pub cut_off: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubtful: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bare_contexts: Option<usize>,
    prompt_tokens: Option<f64>,
    #[serde(flatten)]
    sampled: Sampled,
    #[serde(flatten)]
    pub update: Update,
}

impl LearnerMetrics {
    /// `trained` is the groups of those `answers` that `stretch.keep_p` lets through.
    pub fn new(answers: &[&Attempts], trained: &[Group], update: Update) -> Self {
        let answered: Vec<&Group> = answers.iter().map(|attempts| &attempts.group).collect();
        let verdicts = answers.iter().flat_map(|attempts| &attempts.verdicts).flatten().copied();
        let traces: Vec<&Trace> = answered.iter().flat_map(|group| &group.traces).collect();
        let rewards: Vec<f64> = answered.iter().flat_map(|group| &group.rewards).flatten().copied().collect();
        Self {
            attempts: traces.len(),
            reward: mean(rewards.iter().copied()),
            rewards: mean_parts(answers),
            solved: fraction_true(verdicts).filter(|_| answers.iter().all(|attempts| attempts.have_accuracy)),
            groups: answered.len(),
            mixed_groups: count_mixed(trained),
            unscored: traces.len() - rewards.len(),
            cut_off: traces.iter().filter(|trace| !trace.stopped).count(),
            prompt_tokens: mean(answered.iter().map(|group| group.prompt.len() as f64)),
            sampled: Sampled::new(traces.into_iter()),
            update,
            ..Self::default()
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
