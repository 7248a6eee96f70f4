//! What an evaluation needs from a domain.

use super::subject::Subject;
use crate::rollout::endpoints::Endpoints;
use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use stretch_domains::Message;

/// A domain's records, and how they are scored.
pub trait Benchmark {
    type Attempt: Serialize + DeserializeOwned;

    fn rows(&self) -> usize;

    fn prompt(&self, row: usize) -> Vec<Message>;

    fn is_dialogue(&self) -> bool {
        false
    }

    /// A hash of the records, and the settings that an attempt depends on.
    fn protocol(&self) -> Result<Value>;

    fn attempt(&self, subject: &Subject, endpoints: &Endpoints, rows: &[usize]) -> Result<Vec<Self::Attempt>>;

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
