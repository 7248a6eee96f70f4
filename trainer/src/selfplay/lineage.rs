//! Where a context comes from.

use serde::{Deserialize, Serialize};

/// All that is needed to make a context again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    /// Its place in the epoch.
    pub index: usize,
    pub level: Option<usize>,
    pub key: u64,
    /// The Scaffolder's texts by which it grew from that first context, oldest first.
    pub texts: Vec<String>,
    /// Of the question that it last was. A domain file needs no more than this, and so keeps only the last text.
    pub record: String,
}
