//! What follows a run as it goes, from its metrics.

pub mod alarms;
mod scalars;
mod sink;
mod sinks;
pub mod tally;
mod tensorboard;
mod wandb;

pub use sinks::Monitor;
pub use wandb::Wandb;
