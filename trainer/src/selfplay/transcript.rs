//! The lines of transcripts.jsonl: each question, then the attempts at it.

use super::turn::{QuestionRecord, Turn};
use serde::Serialize;
use std::collections::BTreeMap;
use stretch_domains::{Ask, Rejection};
use stretch_model::Trace;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Scaffolder,
    Learner,
}

#[derive(Clone, Serialize)]
pub struct Line {
    step: usize,
    /// Whose turn it was.
    turn: Role,
    /// Who wrote the text.
    pub role: Role,
    /// The context's place in the epoch.
    context: usize,
    /// The question's place among that context's.
    index: usize,
    kind: Option<String>,
    /// What the curriculum asked for: a kind, or "easier".
    #[serde(skip_serializing_if = "Option::is_none")]
    asked: Option<String>,
    /// As the Learner reads it; on the Scaffolder's line only.
    question: Option<String>,
    text: String,
    /// At the token limit.
    cut_off: bool,
    pub reward: Option<f64>,
    /// The named parts of a user's reward, before their weights.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rewards: BTreeMap<String, f64>,
    pub reason: String,
    /// The author's, if the Learner was trained on it; on the Scaffolder's line only.
    #[serde(skip_serializing_if = "Option::is_none")]
    solution: Option<String>,
}

pub(super) fn lines(step: usize, whose: Role, turn: &Turn) -> Vec<Line> {
    let mut lines = Vec::new();
    for group in &turn.groups {
        for (index, question) in group.questions.iter().enumerate() {
            let line = Line {
                step,
                turn: whose,
                role: Role::Scaffolder,
                context: group.context,
                index,
                kind: question.kind.clone(),
                asked: group.ask.as_ref().map(Ask::name).map(String::from),
                question: question.wording.clone(),
                text: question.text.clone(),
                cut_off: is_cut_off(&question.trace),
                reward: question.reward,
                rewards: BTreeMap::new(),
                reason: reason(question),
                solution: question.solution.as_ref().map(|solution| solution.text.clone()),
            };
            let attempts = attempt_lines(question, &line);
            lines.push(line);
            lines.extend(attempts);
        }
    }
    lines
}

/// A question that no policy wrote has no tokens.
fn is_cut_off(trace: &Trace) -> bool {
    !trace.ids.is_empty() && !trace.stopped
}

fn reason(question: &QuestionRecord) -> String {
    if let Some(why) = &question.mended {
        return format!("invalid: {why}; the Learner got it with another number");
    }
    match (&question.outcome, question.success_rate()) {
        (Ok(_), Some(p)) => format!("valid, p = {p:.2}"),
        (Ok(_), None) => "unscored: no attempt was scored".into(),
        (Err(Rejection::Invalid(why)), _) => format!("invalid: {why}"),
        (Err(Rejection::Unscored(why)), _) => format!("unscored: {why}"),
    }
}

fn attempt_lines(question: &QuestionRecord, its_line: &Line) -> Vec<Line> {
    let Some(attempts) = &question.attempts else { return Vec::new() };
    let line = |index: usize| Line {
        role: Role::Learner,
        question: None,
        solution: None,
        text: attempts.texts[index].clone(),
        cut_off: is_cut_off(&attempts.group.traces[index]),
        reward: attempts.group.rewards[index],
        rewards: attempts.grades[index].parts.clone(),
        reason: attempts.grades[index].reason.clone(),
        ..its_line.clone()
    };
    (0..attempts.texts.len()).map(line).collect()
}
