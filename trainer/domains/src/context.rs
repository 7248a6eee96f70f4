//! A problem that the Scaffolder writes questions for, and what a curriculum may ask of it.

use crate::{Checked, Prompt, Question, Rejection, without_thinking};
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The kind of a question in free text, which no rule can tell.
pub const WRITTEN: &str = "written";
const EASIER: &str = "easier";

pub trait Context: Send + Sync {
    /// The Scaffolder's prompt. If it is empty the context is skipped, or posed bare where it lacks its base model.
    fn prompt(&self, reader: Reader) -> Prompt;

    /// The Scaffolder's prompt with a request in it. `None` if this context allows no such question.
    fn asking_prompt(&self, _ask: &Ask, _reader: Reader, _key: u64) -> Result<Option<Prompt>> {
        Ok(None)
    }

    /// What `validate` and `mend` get of the Scaffolder's reply.
    fn heard<'a>(&self, reply: &'a str) -> &'a str {
        without_thinking(reply)
    }

    fn validate(&self, text: &str) -> Result<Checked<Question>>;

    /// The nearest valid question to an invalid text, if a change of one number makes any.
    fn mend(&self, _text: &str) -> Option<Question> {
        None
    }

    /// The context itself as a question, if it can be graded.
    fn bare(&self) -> Result<Option<Question>>;

    /// A question that is made without a Scaffolder.
    fn random_question(&self, _key: u64) -> Result<Option<Question>> {
        self.bare()
    }

    /// A random question of one of `Domain::kinds`.
    fn random_question_of(&self, _kind: &str, _key: u64) -> Result<Option<Question>> {
        Ok(None)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    /// One of `Domain::kinds`.
    Kind(String),
    /// A question that is easier than the context, which the Learner fails.
    Easier,
}

/// Whom a Scaffolder's prompt is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Policy,
    /// Another model, which has had no warm-up and must be told everything.
    Outsider,
}

impl Ask {
    pub fn kind(&self) -> Option<&str> {
        if let Self::Kind(kind) = self { Some(kind) } else { None }
    }

    pub fn name(&self) -> &str {
        self.kind().unwrap_or(EASIER)
    }

    /// A question of another of the domain's `kinds` is invalid. A written one is taken to be what was asked for.
    pub fn hold_to(&self, question: Question, kinds: &[String]) -> Result<Question, Rejection> {
        if question.kind == WRITTEN {
            return Ok(Question { kind: self.name().into(), ..question });
        }
        match self.kind() {
            Some(asked) if question.kind != asked && kinds.contains(&question.kind) => {
                Err(Rejection::Invalid(format!("its kind is {}, and {asked} was asked for", question.kind)))
            }
            _ => Ok(question),
        }
    }
}
