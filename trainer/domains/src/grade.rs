//! What an attempt earns, and the majority's vote where nothing else can say.

use crate::Prompt;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt::Display};

/// Why the Scaffolder's text is not used as a question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rejection {
    Invalid(String),
    Unscored(String),
}

/// The value, or why a model's text does not give one.
pub type Checked<T> = Result<T, Rejection>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grade {
    /// A built-in domain's is from 0 to 1, with success at 1. `None` is unscored.
    pub score: Option<f64>,
    pub reason: String,
    /// What a user's reward is made of, by name.
    #[serde(default)]
    pub parts: BTreeMap<String, f64>,
    /// The number that the answer came to, if any.
    pub value: Option<f64>,
    /// The final answer, where that may be more than a number.
    pub answer: Option<String>,
    /// It failed in form: it is not even a wrong answer.
    pub malformed: bool,
    /// It failed by the rules, which could not read all of it.
    #[serde(default)]
    pub doubtful: bool,
    /// Until `settle` has asked the judge, the answer is unscored.
    pub referral: Option<Referral>,
}

impl Grade {
    pub fn new(score: Option<f64>, reason: impl Into<String>) -> Self {
        Self { score, reason: reason.into(), ..Self::default() }
    }

    /// The policy's own doing left nothing to grade.
    pub(crate) fn failure(reason: impl Into<String>) -> Self {
        Self { malformed: true, ..Self::new(Some(0.0), reason) }
    }

    pub(crate) fn no_answer() -> Self {
        Self::failure("it gives no answer")
    }

    /// It earns 1 if the judge says yes to `chat`.
    pub(crate) fn referred(chat: Prompt) -> Self {
        Self { referral: Some(Referral { chat, score: 1.0 }), ..Self::new(None, "the judge accepts it") }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Referral {
    pub chat: Prompt,
    /// What the attempt earns if the judge says yes.
    pub score: f64,
}

/// Beside these `scores`. Where rewards go below 0, a failure must still not come out ahead.
pub fn score_of_a_failure(scores: impl Iterator<Item = Option<f64>>) -> f64 {
    scores.flatten().fold(0.0, f64::min)
}

/// The commonest answer and the places that give it, if at least two do. The earliest wins a tie.
pub(crate) fn majority<T>(
    answers: impl Iterator<Item = Option<T>>,
    same: impl Fn(&T, &T) -> bool,
) -> Option<(T, Vec<usize>)> {
    let mut camps: Vec<(T, Vec<usize>)> = Vec::new();
    for (place, answer) in answers.enumerate() {
        let Some(answer) = answer else { continue };
        match camps.iter_mut().find(|(theirs, _)| same(theirs, &answer)) {
            Some((_, places)) => places.push(place),
            None => camps.push((answer, vec![place])),
        }
    }
    camps.into_iter().rev().max_by_key(|(_, places)| places.len()).filter(|(_, places)| places.len() > 1)
}

/// Pays the attempts that give the commonest answer, and returns that answer.
pub(crate) fn count_votes<T: Display>(
    grades: &mut [Grade],
    answer_of: fn(&Grade) -> Option<T>,
    same: impl Fn(&T, &T) -> bool,
) -> Option<T> {
    let agreed = majority(grades.iter().map(answer_of), same);
    for (place, grade) in grades.iter_mut().enumerate() {
        let Some(answer) = answer_of(grade) else { continue };
        let (score, reason) = match &agreed {
            Some((_, places)) if places.contains(&place) => (1.0, "it agrees with the consensus".into()),
            Some((agreed, _)) => (0.0, format!("its answer is {answer}, and the consensus is {agreed}")),
            None => (0.0, "it agrees with no consensus".into()),
        };
        grade.score = Some(score);
        grade.reason = reason;
    }
    agreed.map(|(answer, _)| answer)
}
