//! Messages between the first rank and each other, apart from the collectives.

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Signal {
    /// The sender has come to this many exchanges.
    Beat(u64),
    /// Why all must end.
    Abort(String),
    /// The sender has left, or its line has closed.
    Gone,
}

/// Neither call waits.
pub trait Lines: Send {
    fn send(&mut self, rank: usize, signal: &Signal);
    fn receive(&mut self, rank: usize) -> Option<Signal>;
}
