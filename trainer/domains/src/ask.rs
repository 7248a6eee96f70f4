//! What a curriculum asks the Scaffolder for.

use crate::{Message, Question, Rejection};
use serde::{Deserialize, Serialize};

/// The kind of a question in free text, which no rule can tell.
pub const WRITTEN: &str = "written";
const EASIER: &str = "easier";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    /// One of `Domain::kinds`.
    Kind(String),
    /// Than the context, which the Learner fails.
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
    pub fn hold_to<Truth>(&self, question: Question<Truth>, kinds: &[String]) -> Result<Question<Truth>, Rejection> {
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

/// Adds a line to the last message.
pub(crate) fn with_line(mut chat: Vec<Message>, line: &str) -> Vec<Message> {
    if let Some(last) = chat.last_mut() {
        last.content += &format!("\n{line}");
    }
    chat
}
