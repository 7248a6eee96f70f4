//! A kind of problem: how it is asked for, read and checked.

use anyhow::Result;
use stretch_domains::{Prompt, Reply};

pub const AUTHORING_CALLS: usize = 3;

pub struct Draft {
    pub problem: String,
    pub solution: String,
    pub answer: String,
}

/// What follows an author's replies so far.
pub enum Authoring {
    Ask(Prompt),
    Done(Draft),
    /// With the reason.
    Malformed(String),
}

pub trait Format: Sync {
    /// Sets up what checking needs, before any call is paid for.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    fn fields(&self) -> Vec<&'static str>;

    /// Asks `AUTHORING_CALLS` times. `key` is all the randomness that it may use.
    fn author(&self, field: usize, key: u64, replies: &[Reply]) -> Authoring;

    fn solver_chat(&self, problem: &str) -> Prompt;

    fn final_answer(&self, reply: &Reply) -> Result<Option<String>>;

    /// `None` if that could not be decided.
    fn same(&self, one: &str, other: &str) -> Result<Option<bool>>;

    /// The answer, where no verifier is needed to know it.
    fn calculate(&self, _problem: &str) -> Option<String> {
        None
    }
}
