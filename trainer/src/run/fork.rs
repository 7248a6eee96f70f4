//! A new run from a checkpoint of another: what may change, and what may not.

use crate::{
    config::{Config, flatten},
    store::{checkpoint::Checkpoint, layout::CHECKPOINTS},
    task::{paths::user_file, presets::config_of_run},
};
use anyhow::{Result, ensure};
use std::path::Path;
use toml::Table;

/// The checkpoint was made for these, or the fork takes the other run's copy of what they name.
const FIXED: [&str; 11] = [
    "domain",
    "backbone",
    "adapter",
    "contexts",
    "ablation",
    "lora.rank",
    "lora.alpha",
    "stretch.adapters",
    "grpo.eval_data",
    "grpo.prompt_column",
    "grpo.system_prompt",
];

#[derive(Clone, Copy)]
pub struct Fork<'a> {
    pub from: &'a Path,
    /// `None` is the newest checkpoint.
    pub step: Option<usize>,
    pub out: &'a Path,
}

impl Fork<'_> {
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Checkpoint::kept(&self.from.join(CHECKPOINTS), self.step)
    }

    /// `config` is the new run's.
    pub fn check(&self, config: &Config) -> Result<()> {
        let stored = config_of_run(self.from)?;
        let [before, after] = [&stored, config].map(|config| Table::try_from(config).map(|table| flatten(table, "")));
        for ((key, old), (_, new)) in before?.into_iter().zip(after?) {
            ensure!(
                old == new || !FIXED.contains(&&*key),
                "a fork cannot change {key}; start a new run with --adapter"
            );
        }
        ensure!(
            user_file(&stored)? == user_file(config)?,
            "a fork keeps its run's Python file; to change that, edit the fork's {CHECKPOINTS}/domain.py"
        );
        ensure!(
            !stored.stretch.has_own_adapter() || stored.stretch.scaffolder == config.stretch.scaffolder,
            "a fork cannot change stretch.scaffolder where the Scaffolder has an adapter of its own"
        );
        let step = self.checkpoint()?.progress().step;
        ensure!(
            config.steps == 0 || config.steps >= step,
            "--steps counts from the run's start, and the fork is at {step}"
        );
        Ok(())
    }
}
