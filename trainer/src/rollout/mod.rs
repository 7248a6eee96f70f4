//! Generating and grading: episodes, and the groups that they make. Nothing here changes a weight.

pub mod attempts;
pub mod endpoints;
pub mod episodes;
pub mod examples;
pub mod group;
pub mod heldout;
pub mod local_chat;
pub mod meter;
mod responder;
mod sampling;

pub use sampling::{Draws, EncodedQuestion, Rollout};
