//! STRETCH, on the parts that train/ and rollout/ give every method. Start at step.rs.

pub mod base_models;
mod candidates;
mod collection;
mod contexts;
mod curriculum;
mod hints;
mod history;
mod lineage;
mod needs;
pub mod proposals;
mod questions;
pub mod replay;
mod reward;
pub mod round;
pub mod state;
pub mod step;
mod turn;
pub mod warmup;
