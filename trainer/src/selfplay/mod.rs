//! The method. Start at step.rs.

mod candidates;
mod curriculum;
pub mod metrics;
mod questions;
pub mod replay;
mod reward;
pub mod schedule;
pub mod state;
pub mod step;
pub mod transcript;
mod turn;
pub mod update;
pub mod warmup;
