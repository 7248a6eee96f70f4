//! The `[curriculum]` table: what the Scaffolder is asked for, and what becomes of questions that teach nothing.

use super::ranges::{MAX_COUNT, check_count, check_number};
use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guidance {
    pub ask: Asking,
    /// From 0, which draws kinds evenly, to nearly 1, which draws them by how much they lately taught.
    pub focus: f64,
    /// The share of contexts in the Learner's turn that are posed as they stand.
    pub bare_share: f64,
    /// The share of contexts that give way to a question which the Learner has mastered.
    pub grow_share: f64,
    /// A built-in domain's ideas are left out as far as questions are valid without them.
    pub fade_hints: bool,
    /// The rate for an author's solution where every attempt failed, as a multiple of `optim.lr`. 0 turns it off.
    pub solutions: f64,
    /// Where the Learner's turn has no valid question, the solver may change a number in an invalid one.
    pub mend: bool,
    /// If above 0, a context stands in for a missing question only until it was always solved so many times in a row.
    pub solved_after: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Asking {
    Nothing,
    Kind,
}

impl Guidance {
    pub(super) fn check(&self) -> Result<()> {
        check_number("curriculum.focus", self.focus, 0.0..=0.99)?;
        check_number("curriculum.bare_share", self.bare_share, 0.0..=1.0)?;
        check_number("curriculum.grow_share", self.grow_share, 0.0..=1.0)?;
        check_number("curriculum.solutions", self.solutions, 0.0..=1e3)?;
        check_count("curriculum.solved_after", self.solved_after, 0..=MAX_COUNT)
    }
}
