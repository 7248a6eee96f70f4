//! The `[or]` table of a run's settings. configs/defaults.toml explains each key.

use super::{
    constraint::Kind,
    families::{Family, MAX_SIZE, Split},
    lp::Format,
};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const MAX_STACK: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verifier {
    Solver,
    Reference,
    Consensus,
    Judge,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub format: Format,
    pub verifier: Verifier,
    pub audit: bool,
    pub short_prompts: bool,
    pub suggest: bool,
    pub families: Vec<Family>,
    pub kinds: Vec<Kind>,
    pub stacks: Vec<usize>,
    pub min_size: usize,
    pub max_size: usize,
    pub epoch_size: usize,
    pub heldout_split: Split,
}

pub(super) fn stack_name(height: usize) -> String {
    format!("stack-of-{height}")
}

impl Settings {
    /// The kinds of question, stacks included.
    pub fn shape_count(&self) -> usize {
        self.kinds.len() + self.stacks.len()
    }

    pub(super) fn shape_names(&self) -> Vec<String> {
        let stacks = self.stacks.iter().copied().map(stack_name);
        self.kinds.iter().copied().map(Kind::name).chain(stacks).collect()
    }

    pub(super) fn shape_named(&self, kind: &str) -> Option<usize> {
        self.shape_names().iter().position(|name| name == kind)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.families.is_empty() && !self.kinds.is_empty(), "or.families and or.kinds each need an entry");
        ensure!(
            self.stacks.iter().all(|height| (2..=MAX_STACK).contains(height)),
            "or.stacks takes numbers from 2 to {MAX_STACK}"
        );
        ensure!(
            self.stacks.is_empty() || self.kinds.iter().any(|kind| kind.is_linear()),
            "or.stacks needs a linear kind in or.kinds"
        );
        ensure!(
            self.min_size <= self.max_size && self.max_size <= MAX_SIZE,
            "or.min_size <= or.max_size <= {MAX_SIZE} must hold"
        );
        ensure!((1..=1_000_000).contains(&self.epoch_size), "or.epoch_size must be from 1 to 1000000");
        Ok(())
    }
}
