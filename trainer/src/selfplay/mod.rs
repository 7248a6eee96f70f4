//! The method. Start at step.rs.

pub mod base_models;
mod candidates;
mod contexts;
mod curriculum;
pub mod metrics;
mod needs;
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
