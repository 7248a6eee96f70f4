//! What follows a run as it goes, from its metrics.

pub mod alarms;
mod sink;
mod sinks;
pub mod tally;
mod tensorboard;

pub use sinks::Monitor;
