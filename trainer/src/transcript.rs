//! The lines of transcripts.jsonl: each question, then the attempts at it.

use crate::turn::Turn;
use serde::Serialize;
use stretch_domains::Rejection;

#[derive(Clone, Serialize)]
pub struct Line {
    step: usize,
    turn: &'static str,
    pub role: &'static str,
    /// The context's place in the epoch, and the question's among that context's.
    context: usize,
    index: usize,
    kind: Option<String>,
    /// As the Learner reads it; on the Scaffolder's line only.
    question: Option<String>,
    text: String,
    pub reward: Option<f64>,
    pub reason: String,
}

pub fn lines(step: usize, name: &'static str, turn: &Turn) -> Vec<Line> {
    let mut lines = Vec::new();
    for (round, index) in turn.proposals() {
        let question = round.proposals[index].question.as_ref().ok();
        let line = Line {
            step,
            turn: name,
            role: "scaffolder",
            context: round.context,
            index,
            kind: question.map(|question| question.kind.clone()),
            question: question.map(|question| question.text.clone()),
            text: round.proposals[index].text.clone(),
            reward: round.proposals[index].reward,
            reason: match round.outcome(index).map(|attempts| attempts.success_rate()) {
                Ok(Some(p)) => format!("valid, p = {p:.2}"),
                Ok(None) => "unscored: no attempt was scored".into(),
                Err(Rejection::Invalid(why)) => format!("invalid: {why}"),
                Err(Rejection::Unscored(why)) => format!("unscored: {why}"),
            },
        };
        lines.push(line.clone());
        let Some(attempts) = &round.proposals[index].attempts else { continue };
        for ((text, grade), reward) in attempts.texts.iter().zip(&attempts.grades).zip(&attempts.group.rewards) {
            let (text, reason) = (text.clone(), grade.reason.clone());
            lines.push(Line { role: "learner", question: None, text, reward: *reward, reason, ..line.clone() });
        }
    }
    lines
}
