//! What an evaluation needs from a domain.

use super::{results::Results, subject::Played};
use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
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

    /// Whether an episode may be asked more than its question's prompt.
    fn has_environment(&self) -> bool {
        false
    }

    /// Records with the same value and the same label are one problem. `None` is like no other.
    fn problem(&self, row: usize) -> Option<String> {
        Some(json!(self.question(row).prompt).to_string())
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

    /// For results.jsonl. It takes an attempt for each row.
    fn lines(&self, attempts: &[Self::Attempt]) -> Vec<Value>;

    /// For summary.json.
    fn figures(&self, results: &Results) -> Value;
}
