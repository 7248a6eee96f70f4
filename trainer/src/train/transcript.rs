//! The lines of transcripts.jsonl: each question, then the attempts at it.

use crate::rollout::attempts::Attempts;
use serde::Serialize;
use std::collections::BTreeMap;
use stretch_model::Trace;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It is the role of every question's line, also where the question was given.
    #[default]
    Scaffolder,
    Learner,
}

#[derive(Clone, Default, Serialize)]
pub struct Line {
    pub step: usize,
    /// Whose turn it was, in self-play.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Role>,
    /// Who wrote the text.
    pub role: Role,
    /// The context's place in the epoch.
    pub context: usize,
    /// The question's place among that context's, in self-play.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    pub kind: Option<String>,
    /// The kind that the curriculum asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<String>,
    /// As the Learner reads it. An attempt's line has none, unless each attempt has its own.
    pub question: Option<String>,
    pub text: String,
    /// At the token limit.
    pub cut_off: bool,
    pub reward: Option<f64>,
    /// Of an attempt, where that has a meaning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solved: Option<bool>,
    /// The named parts of a user's reward, before their weights.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    pub reason: String,
    /// The author's, if the Learner was trained on it; on the Scaffolder's line only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solution: Option<String>,
}

impl Line {
    /// This line of a question, and then one for each attempt at it.
    pub fn with_attempts(self, attempts: Option<&Attempts>) -> Vec<Self> {
        let Some(Attempts { group, texts, grades, verdicts, .. }) = attempts else { return vec![self] };
        let of_attempt = |index: usize| Self {
            role: Role::Learner,
            question: None,
            solution: None,
            text: texts[index].clone(),
            cut_off: is_cut_off(&group.traces[index]),
            reward: group.rewards[index],
            solved: verdicts[index],
            rewards: grades[index].parts.clone(),
            reason: grades[index].reason.clone(),
            ..self.clone()
        };
        [self.clone()].into_iter().chain((0..texts.len()).map(of_attempt)).collect()
    }
}

/// A question that no policy wrote has no tokens.
pub fn is_cut_off(trace: &Trace) -> bool {
    !trace.ids.is_empty() && !trace.stopped
}
