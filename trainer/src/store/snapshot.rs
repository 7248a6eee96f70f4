//! All that a save writes, in host memory. It can be written while the next step changes the state.

use super::{
    checkpoint::{self, Checkpoint},
    layout::{ADAPTER, BASE_MODELS, BEST, CHECKPOINTS, SCAFFOLDER, SUMMARY},
    summary::Summary,
};
use crate::{config::Config, selfplay::state::State, support::files};
use anyhow::Result;
use serde_json::Value;
use std::path::Path;
use stretch_model::Architecture;

pub struct Snapshot {
    checkpoint: Checkpoint,
    summary: Summary,
    architecture: Architecture,
    backbone: String,
    /// Checkpoints that stay.
    keep: usize,
}

impl Snapshot {
    pub fn of(state: &State, config: &Config, endpoint_usage: Value) -> Result<Self> {
        Ok(Self {
            checkpoint: Checkpoint::of(state)?,
            summary: Summary::new(&state.progress, endpoint_usage),
            architecture: state.policy.base().architecture().clone(),
            backbone: config.backbone.clone(),
            keep: config.checkpoint.keep,
        })
    }

    /// The checkpoint goes last, so that nothing else in the folder is older than it.
    /// A run's first goes first: results with no checkpoint beside them mean that it was lost.
    /// So does a best step's, which holds that adapter until best/ does.
    pub fn write(&self, run: &Path) -> Result<()> {
        let checkpoints = run.join(CHECKPOINTS);
        if checkpoint::list(&checkpoints)?.is_empty() || self.checkpoint.is_best() {
            self.checkpoint.save(&checkpoints, self.keep)?;
            return self.write_results(run);
        }
        self.write_results(run)?;
        self.checkpoint.save(&checkpoints, self.keep)
    }

    pub(super) fn write_results(&self, run: &Path) -> Result<()> {
        let Self { checkpoint, architecture, backbone, .. } = self;
        let adapters =
            [(ADAPTER, Some(checkpoint.adapter(architecture)?)), (SCAFFOLDER, checkpoint.scaffolder(architecture)?)];
        for (name, adapter) in adapters {
            if let Some(adapter) = adapter {
                files::save_adapter(&run.join(name), &adapter.to_peft(architecture, backbone)?)?;
            }
        }
        let base_models = checkpoint.progress().base_models.lines();
        if !base_models.is_empty() {
            files::replace_with(&run.join(BASE_MODELS), |file| files::write_json_lines(file, &base_models))?;
        }
        files::replace_json(&run.join(SUMMARY), &self.summary)?;
        if checkpoint.is_best() {
            files::save_adapter(&run.join(BEST), &checkpoint.adapter(architecture)?.to_peft(architecture, backbone)?)?;
        }
        Ok(())
    }
}
