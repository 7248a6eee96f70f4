//! Generating and grading: questions for contexts, and attempts at questions. Nothing here changes a weight.

pub mod attempts;
pub mod endpoints;
pub mod episodes;
pub mod examples;
pub mod group;
pub mod heldout;
pub mod local_chat;
pub mod meter;
pub mod proposals;
mod sampling;

pub use sampling::{Draws, EncodedQuestion, Rollout};
