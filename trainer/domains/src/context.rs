//! A problem that the Scaffolder writes questions for, and what a curriculum may ask of it.

use crate::{Checked, Prompt, Question, Rejection, without_thinking};
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The kind of a question in free text, which no rule can tell.
pub const WRITTEN: &str = "written";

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

    /// The same, where a question is drawn from the text by chance. Each text of a group has its own `key`.
    fn validate_draw(&self, text: &str, _key: u64) -> Result<Checked<Question>> {
        self.validate(text)
    }

    /// The question of a valid `text` as a context, to which more can be added. `None` if nothing can.
    /// `record` is that question's.
    fn grown(&self, _text: &str, _record: &str) -> Result<Option<Box<dyn Context>>> {
        Ok(None)
    }

    /// What a valid question earns, where the domain has its own rule for that.
    fn own_reward(&self, _question: &Question, _p: f64, _attempts: &[Answer]) -> Result<Option<Checked<f64>>> {
        Ok(None)
    }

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

/// A request for one of `Domain::kinds`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask(pub String);

/// One attempt at a question.
#[derive(Serialize)]
pub struct Answer<'a> {
    pub text: &'a str,
    /// `None` if it is unscored.
    pub solved: Option<bool>,
}

/// A valid question of an earlier step.
#[derive(Clone, Serialize, Deserialize)]
pub struct PastQuestion {
    /// As `Question::record`.
    pub record: String,
    pub p: f64,
}

/// Whom a Scaffolder's prompt is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Policy,
    /// The policy, with no idea to start from.
    Unaided,
    /// Another model, which has had no warm-up and must be told everything.
    Outsider,
}

impl Reader {
    /// Only the policy has had the warm-up that a short prompt relies on.
    pub(crate) fn knows_short_prompts(self) -> bool {
        self != Self::Outsider
    }

    pub(crate) fn gets_ideas(self) -> bool {
        self != Self::Unaided
    }
}

impl Ask {
    pub fn kind(&self) -> &str {
        &self.0
    }

    /// A question of another of the domain's `kinds` is invalid. A written one is taken to be what was asked for.
    pub fn hold_to(&self, question: Question, kinds: &[String]) -> Result<Question, Rejection> {
        let asked = self.kind();
        if question.kind == WRITTEN {
            return Ok(Question { kind: asked.into(), ..question });
        }
        if question.kind != asked && kinds.contains(&question.kind) {
            return Err(Rejection::Invalid(format!("its kind is {}, and {asked} was asked for", question.kind)));
        }
        Ok(question)
    }
}
