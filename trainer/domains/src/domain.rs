//! What the training loop needs from a task.
//!
//! There are three kinds of failure. The policy's own scores 0. A passing fault leaves an item unscored.
//! A lasting fault is an `Err`, and stops the run.

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    pub fn pair(system: &str, user: impl Into<String>) -> Vec<Self> {
        vec![Self::new("system", system), Self::new("user", user)]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// False if it was cut off or refused.
    pub complete: bool,
}

/// Messages in, text out.
pub trait Chat {
    /// A reply to each chat, or `None` where there was none to be had.
    fn replies(&self, chats: &[&[Message]]) -> Result<Vec<Option<Reply>>>;
}

#[derive(Clone, Debug)]
pub struct Question<Truth> {
    /// Held-out accuracy is reported by kind.
    pub kind: String,
    /// The Learner's prompt. Its last message is the question.
    pub prompt: Vec<Message>,
    /// Asks an auditor whether the question and its truth agree, where that is in doubt.
    pub audit: Option<Vec<Message>>,
    pub truth: Truth,
}

impl<Truth> Question<Truth> {
    pub fn text(&self) -> &str {
        self.prompt.last().map_or("", |message| &message.content)
    }
}

/// Why the Scaffolder's text is not used as a question.
#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    Invalid(String),
    Unscored(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grade {
    /// From 0 to 1, success at 1; `None` is unscored.
    pub score: Option<f64>,
    pub reason: String,
    /// The number that the answer came to, if any.
    pub value: Option<f64>,
    /// Asks the judge whether the answer is right. Until `settle` has done so, it is unscored.
    pub referral: Option<Vec<Message>>,
}

/// A prompt and the reply to imitate.
pub struct Demonstration {
    pub prompt: Vec<Message>,
    pub reply: String,
}

/// A `key` is all the randomness that a method may use. A domain never calls the policy.
pub trait Domain: Sync {
    type Context: Send + Sync;
    type Truth: Send + Sync;

    /// Contexts in an epoch.
    fn epoch_size(&self) -> usize;

    /// The highest `level` at which generated contexts are any larger.
    fn top_level(&self) -> usize;

    fn context(&self, index: usize, level: usize, key: u64) -> Result<Self::Context>;

    fn scaffolder_prompt(&self, context: &Self::Context) -> Vec<Message>;

    fn validate(&self, context: &Self::Context, text: &str) -> Result<Result<Question<Self::Truth>, Rejection>>;

    fn grade(&self, question: &Question<Self::Truth>, text: &str) -> Result<Grade>;

    /// Why the Learner's attempts show the question to be ambiguous, if they do.
    fn ambiguity(&self, question: &Question<Self::Truth>, grades: &[Grade]) -> Option<String>;

    /// The context itself as a question, if it can be graded.
    fn bare(&self, context: &Self::Context) -> Option<Question<Self::Truth>>;

    /// A question made without a Scaffolder.
    fn random_question(&self, context: &Self::Context, key: u64) -> Option<Question<Self::Truth>>;

    /// Warm-up examples for both roles on one problem. Successive indices go through every kind.
    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>>;

    /// Questions that no context or demonstration shares a base problem with; the same in every run.
    fn heldout(&self, count: usize) -> Result<Vec<Question<Self::Truth>>>;
}
