//! What an evaluation needs from a domain.

use super::subject::Played;
use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use stretch_domains::Question;

/// A domain's records, and how they are scored.
pub trait Benchmark {
    type Attempt: Serialize + DeserializeOwned;

    fn rows(&self) -> usize;

    fn question(&self, row: usize) -> Question;

    fn max_turns(&self) -> usize {
        1
    }

    fn is_dialogue(&self) -> bool {
        self.max_turns() > 1
    }

    /// Sets up what grading needs, so that a lasting fault shows before any reply is paid for.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// A hash of the records, and the settings that an attempt depends on.
    fn protocol(&self) -> Result<Value>;

    /// What is stored of an episode.
    fn attempt(played: Played) -> Self::Attempt;

    fn is_scored(attempt: &Self::Attempt) -> bool;

    /// Takes an attempt for each row.
    fn report(&self, attempts: &[Self::Attempt]) -> Report;
}

pub struct Report {
    /// Of results.jsonl.
    pub lines: Vec<Value>,
    /// For summary.json.
    pub figures: Value,
}
