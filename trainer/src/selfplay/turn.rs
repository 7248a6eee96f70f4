//! The record of one turn: the questions for each context, and the Learner's attempts at them. All ranks hold it whole.

use crate::rollout::{
    attempts::Attempts,
    group::{Group, Successes},
};
use serde::{Deserialize, Serialize};
use stretch_domains::Rejection;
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
    pub audit: Option<bool>,
    /// `Ok` if it is valid: accepted, and not shown by the attempts to be ambiguous.
    pub outcome: Result<Successes, Rejection>,
    /// Of equal questions only the first has them. The others share its outcome.
    pub attempts: Option<Attempts>,
    /// Once the turn is rewarded.
    pub reward: Option<f64>,
}

impl QuestionRecord {
    /// `None` if it was not attempted.
    pub fn is_ambiguous(&self) -> Option<bool> {
        self.kind.is_some().then_some(self.outcome.is_err())
    }

    /// `None` if it is unscored.
    pub fn is_valid(&self) -> Option<bool> {
        match self.outcome {
            Ok(_) => Some(true),
            Err(Rejection::Invalid(_)) => Some(false),
            Err(Rejection::Unscored(_)) => None,
        }
    }

    pub fn success_rate(&self) -> Option<f64> {
        self.outcome.as_ref().ok()?.rate()
    }
}

/// The questions for one context.
#[derive(Serialize, Deserialize)]
pub struct QuestionGroup {
    pub rank: usize,
    /// Its place in the epoch.
    pub context: usize,
    pub prompt: Vec<u32>,
    pub questions: Vec<QuestionRecord>,
    /// It got no valid question, and was posed as it is.
    pub is_bare: bool,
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

    pub fn questions_mut(&mut self) -> impl Iterator<Item = &mut QuestionRecord> {
        self.groups.iter_mut().flat_map(|group| &mut group.questions)
    }

    /// The kind of each question that was accepted.
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.questions().filter_map(|question| question.kind.as_deref())
    }

    /// What the Scaffolder can train on.
    pub fn question_groups(&self) -> Vec<Group> {
        let for_grpo = |group: &QuestionGroup| Group {
            rank: group.rank,
            prompt: group.prompt.clone(),
            traces: group.questions.iter().map(|question| question.trace.clone()).collect(),
            rewards: group.questions.iter().map(|question| question.reward).collect(),
        };
        self.groups.iter().map(for_grpo).collect()
    }

    /// What the Learner can train on.
    pub fn answer_groups(&self) -> impl Iterator<Item = &Group> {
        let valid = self.questions().filter(|question| question.outcome.is_ok());
        valid.filter_map(|question| Some(&question.attempts.as_ref()?.group))
    }
}
