//! What the steps of a round are sampled from. A checkpoint within the round holds it.

use super::curriculum::Curriculum;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use stretch_model::Policy;

/// All but the tensors.
#[derive(Clone, Serialize, Deserialize)]
pub struct RoundStart {
    pub steps: RangeInclusive<usize>,
    pub curriculum: Curriculum,
}

/// As it all was before the first of several steps.
pub struct Round {
    pub start: RoundStart,
    pub learner: Policy,
    /// Where the Scaffolder has an adapter of its own.
    pub scaffolder: Option<Policy>,
}

impl Round {
    pub fn scaffolder_policy(&self) -> &Policy {
        self.scaffolder.as_ref().unwrap_or(&self.learner)
    }
}
