//! The kind of problem that a duel is played with.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Problems {
    Competition,
    Arithmetic,
}

impl Problems {
    /// The limit on a local player's reply, unless it has its own.
    pub fn usual_max_tokens(self) -> usize {
        match self {
            Self::Competition => 2048,
            Self::Arithmetic => 40,
        }
    }
}
