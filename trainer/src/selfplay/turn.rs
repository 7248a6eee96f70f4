//! The record of one turn: the questions for each context, and the Learner's attempts at them. All ranks hold it whole.

use super::lineage::Lineage;
use crate::{
    rollout::{
        attempts::Attempts,
        examples::Solution,
        group::{Group, Successes},
    },
    support::statistics::{fraction_true, mean},
    train::{
        metrics::{Sampled, ScaffolderMetrics, count_mixed},
        transcript::{Line, Role, is_cut_off},
        update::Update,
    },
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use stretch_domains::{Ask, Rejection};
use stretch_model::Trace;

/// What came of one proposal.
#[derive(Serialize, Deserialize)]
pub struct QuestionRecord {
    pub trace: Trace,
    /// As its author wrote it. Empty for a random or bare question.
    pub text: String,
    /// If the domain and the auditor accepted it.
    pub kind: Option<String>,
    /// Likewise. It is what the Learner reads.
    pub wording: Option<String>,
    /// As `Question::record`.
    pub record: String,
    pub audit: Option<bool>,
    /// It is the context as it stands.
    pub is_bare: bool,
    /// Why the text was invalid, if the Learner got what the solver made of it.
    pub mended: Option<String>,
    /// `Ok` if it was accepted or mended, and not shown by the attempts to be ambiguous.
    pub outcome: Result<Successes, Rejection>,
    /// The mean tokens of the attempts that solved it, if any did.
    pub solution_length: Option<f64>,
    /// Of equal questions only the first has them. The others share its outcome.
    pub attempts: Option<Attempts>,
    /// Its author's, if every attempt failed and the Learner is to learn from that.
    pub solution: Option<Solution>,
    /// What the domain's own rule pays for it, if there is such a rule.
    pub own_reward: Option<Result<f64, Rejection>>,
    /// Once the turn is rewarded.
    pub reward: Option<f64>,
}

impl QuestionRecord {
    /// `None` if it was not attempted.
    pub fn is_ambiguous(&self) -> Option<bool> {
        self.kind.is_some().then_some(self.outcome.is_err())
    }

    /// It is valid, and an author's own work: not random, bare or mended.
    pub fn is_written(&self) -> bool {
        self.is_valid() == Some(true) && !self.text.is_empty()
    }

    /// `None` if it is unscored.
    pub fn is_valid(&self) -> Option<bool> {
        match self.outcome {
            Ok(_) => Some(self.mended.is_none()),
            Err(Rejection::Invalid(_)) => Some(false),
            Err(Rejection::Unscored(_)) => None,
        }
    }

    pub fn success_rate(&self) -> Option<f64> {
        self.outcome.as_ref().ok()?.rate()
    }

    /// `None` for a copy of an earlier question, too.
    pub fn own_success_rate(&self) -> Option<f64> {
        self.success_rate().filter(|_| self.attempts.is_some())
    }

    fn reason(&self) -> String {
        if let Some(why) = &self.mended {
            return format!("invalid: {why}; the Learner got it with another number");
        }
        if let Some(Err(Rejection::Invalid(why) | Rejection::Unscored(why))) = &self.own_reward {
            return format!("valid, but {why}");
        }
        match (&self.outcome, self.success_rate()) {
            (Ok(_), Some(p)) => format!("valid, p = {p:.2}"),
            (Ok(_), None) => "unscored: no attempt was scored".into(),
            (Err(Rejection::Invalid(why)), _) => format!("invalid: {why}"),
            (Err(Rejection::Unscored(why)), _) => format!("unscored: {why}"),
        }
    }

    /// Whether it gives the Learner a gradient.
    pub fn teaches(&self) -> bool {
        self.solution.is_some() || self.attempts.as_ref().is_some_and(|attempts| attempts.group.is_mixed())
    }
}

/// The questions for one context.
#[derive(Serialize, Deserialize)]
pub struct QuestionGroup {
    pub rank: usize,
    pub lineage: Lineage,
    /// The prompt went without the domain's usual idea.
    pub is_unaided: bool,
    pub prompt: Vec<u32>,
    pub ask: Option<Ask>,
    pub questions: Vec<QuestionRecord>,
}

pub struct Turn {
    pub groups: Vec<QuestionGroup>,
    /// Over the valid questions that were written, the mean share of the others that are worded alike.
    pub repetition: Option<f64>,
}

impl Turn {
    pub fn new(groups: Vec<QuestionGroup>) -> Self {
        Self { groups, repetition: None }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn questions(&self) -> impl Iterator<Item = &QuestionRecord> {
        self.groups.iter().flat_map(|group| &group.questions)
    }

    /// The kind of each question that was accepted.
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.questions().filter(|question| question.mended.is_none()).filter_map(|question| question.kind.as_deref())
    }

    /// What the Scaffolder can train on.
    pub fn question_groups(&self) -> Vec<Group> {
        let for_grpo = |group: &QuestionGroup| Group {
            rank: group.rank,
            prompt: group.prompt.clone(),
            own_prompts: Vec::new(),
            traces: group.questions.iter().map(|question| question.trace.clone()).collect(),
            rewards: group.questions.iter().map(|question| question.reward).collect(),
        };
        self.groups.iter().map(for_grpo).collect()
    }

    pub fn solutions(&self) -> impl Iterator<Item = &Solution> {
        self.questions().filter_map(|question| question.solution.as_ref())
    }

    /// What the Learner can train on.
    pub fn answers(&self) -> impl Iterator<Item = &Attempts> {
        let valid = self.questions().filter(|question| question.outcome.is_ok());
        valid.filter_map(|question| question.attempts.as_ref())
    }

    /// `trained` is the groups that the Scaffolder's `update` was on.
    pub fn metrics(&self, trained: &[Group], update: Update) -> ScaffolderMetrics {
        let unmended = self.questions().filter(|question| question.mended.is_none());
        let success_rates: Vec<f64> = unmended.filter_map(QuestionRecord::success_rate).collect();
        let audits = self.questions().filter_map(|question| question.audit);
        let mut kinds = BTreeMap::new();
        for kind in self.kinds() {
            *kinds.entry(kind.into()).or_default() += 1;
        }
        ScaffolderMetrics {
            questions: self.questions().count(),
            valid: fraction_true(self.questions().filter_map(QuestionRecord::is_valid)),
            p: mean(success_rates.iter().copied()),
            success_rates,
            reward: mean(self.questions().filter_map(|question| question.reward)),
            mixed_groups: count_mixed(trained),
            unscored: self.questions().filter(|question| question.is_valid().is_none()).count(),
            mended: Some(self.questions().filter(|question| question.mended.is_some()).count()),
            audit_failed: fraction_true(audits.map(|passed| !passed)),
            ambiguous: fraction_true(self.questions().filter_map(QuestionRecord::is_ambiguous)),
            kinds,
            repetition: self.repetition,
            grown: fraction_true(self.groups.iter().map(|group| !group.lineage.texts.is_empty())),
            unaided: fraction_true(self.groups.iter().map(|group| group.is_unaided)),
            sampled: Sampled::new(self.questions().map(|question| &question.trace)),
            update,
        }
    }

    pub fn transcript(&self, step: usize, whose: Role) -> Vec<Line> {
        let mut lines = Vec::new();
        for group in &self.groups {
            for (index, question) in group.questions.iter().enumerate() {
                let line = Line {
                    solved: None,
                    step,
                    turn: Some(whose),
                    role: Role::Scaffolder,
                    context: group.lineage.index,
                    index: Some(index),
                    kind: question.kind.clone(),
                    asked: group.ask.as_ref().map(Ask::kind).map(String::from),
                    question: question.wording.clone(),
                    text: question.text.clone(),
                    cut_off: is_cut_off(&question.trace),
                    reward: question.reward,
                    rewards: BTreeMap::new(),
                    reason: question.reason(),
                    solution: question.solution.as_ref().map(|solution| solution.text.clone()),
                };
                lines.extend(line.with_attempts(question.attempts.as_ref()));
            }
        }
        lines
    }
}
