//! What a follower of a run must do.

use crate::{rollout::heldout::Point, train::metrics::Metrics};
use anyhow::Result;

/// A sink keeps nothing in a checkpoint. On a resume it is given the run's past again.
/// Each method returns lines for the log.
pub trait Sink {
    fn step(&mut self, metrics: &Metrics) -> Result<Vec<String>>;
    /// Comes after the step that it follows.
    fn evaluation(&mut self, point: &Point) -> Result<Vec<String>>;
}
