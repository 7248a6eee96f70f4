//! What came of each problem. It is stored, so a field that is added later needs a default.

use serde::{Deserialize, Serialize};
use stretch_domains::data::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Valid,
    /// Its author's answer is wrong. It rates solvers, and adds nothing to its author.
    Overruled,
    Excluded,
    /// A call failed, or gave no verdict.
    Missing,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub solver: String,
    pub answer: Option<String>,
    /// `None` if the call failed, or the problem does not count.
    pub correct: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub author: String,
    /// Among its author's, from 1.
    pub number: usize,
    pub field: String,
    pub text: String,
    pub authors_answer: String,
    pub status: Status,
    pub reason: String,
    /// The right one, where that is known.
    pub answer: Option<String>,
    /// The verifier's reply, if it was asked.
    pub verification: Option<String>,
    pub attempts: Vec<Attempt>,
}

impl Problem {
    pub(crate) fn unwritten(author: &str, number: usize, field: &str) -> Self {
        Self {
            author: author.into(),
            number,
            field: field.into(),
            text: String::new(),
            authors_answer: String::new(),
            status: Status::Missing,
            reason: "a call to its author failed".into(),
            answer: None,
            verification: None,
            attempts: Vec::new(),
        }
    }

    pub fn counts(&self) -> bool {
        matches!(self.status, Status::Valid | Status::Overruled)
    }

    pub(crate) fn decide(&mut self, status: Status, reason: impl Into<String>) {
        (self.status, self.reason) = (status, reason.into());
    }

    pub fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        self.attempts.iter().filter(|_| self.counts()).map(|attempt| Outcome {
            solver: attempt.solver.clone(),
            author: self.author.clone(),
            problem: self.number.to_string(),
            correct: attempt.correct,
            overruled: self.status == Status::Overruled,
        })
    }
}
