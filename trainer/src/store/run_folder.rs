//! The one writer of a run's folder.

use super::{
    checkpoint::{self, Checkpoint},
    layout::{
        ADAPTER, CHECKPOINTS, CONFIG, CONTEXTS_FILE, DOMAIN_FILE, HELDOUT_FILE, METRICS, SCAFFOLDER, SUMMARY,
        TRANSCRIPTS, WARMUP, check_unused, checkpoint_after_warmup, stored_input,
    },
    summary::Summary,
};
use crate::{
    config::Config,
    selfplay::{metrics::Metrics, state::State, transcript::Line},
    support::files,
};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};
use stretch_model::Policy;

/// In the order of `Progress::log_bytes`.
const LOGS: [&str; 2] = [METRICS, TRANSCRIPTS];

pub struct RunFolder {
    pub path: PathBuf,
    _lock: File,
}

impl RunFolder {
    pub fn lock(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), _lock: files::lock_folder(path)? })
    }

    pub fn create(path: &Path, config: &Config) -> Result<Self> {
        let folder = Self::lock(path)?;
        check_unused(path)?;
        folder.write_settings(config)?;
        Ok(folder)
    }

    pub fn latest_checkpoint(&self) -> Result<Option<Checkpoint>> {
        Checkpoint::latest(&self.path.join(CHECKPOINTS))
    }

    pub fn write_settings(&self, config: &Config) -> Result<()> {
        files::replace(&self.path.join(CONFIG), toml::to_string(config)?)
    }

    /// Unless the run has that input already.
    pub fn keep_input(&self, name: &str, text: &str) -> Result<()> {
        match stored_input(&self.path, name) {
            Some(_) => Ok(()),
            None => files::replace(&self.path.join(CHECKPOINTS).join(name), text),
        }
    }

    /// Starts this run where the warm-up of `other` ended.
    pub fn take_warmup(&self, other: &Path) -> Result<()> {
        for entry in fs::read_dir(other.join(WARMUP))? {
            let entry = entry?;
            files::replace(&self.path.join(WARMUP).join(entry.file_name()), fs::read(entry.path())?)?;
        }
        files::replace(&checkpoint_after_warmup(&self.path), fs::read(checkpoint_after_warmup(other))?)
    }

    /// For a run that has taken no step, and whose settings are about to change.
    pub fn forget_progress(&self) -> Result<()> {
        let mut stale = checkpoint::list(&self.path.join(CHECKPOINTS))?;
        stale.push(self.path.join(SUMMARY));
        for name in [CONTEXTS_FILE, HELDOUT_FILE, DOMAIN_FILE] {
            stale.extend(stored_input(&self.path, name));
        }
        for path in stale.iter().filter(|path| path.exists()) {
            fs::remove_file(path)?;
        }
        Ok(())
    }

    fn log(&self, name: &str) -> Result<File> {
        let file = File::options().append(true).create(true).open(self.path.join(name));
        file.with_context(|| format!("cannot write {name}"))
    }

    /// Drops what was logged after the state was saved: those steps will run again.
    pub fn rewind_logs(&self, state: &State) -> Result<()> {
        for (name, length) in LOGS.into_iter().zip(state.progress.log_bytes) {
            let log = self.log(name)?;
            log.set_len(length.min(log.metadata()?.len()))?;
        }
        Ok(())
    }

    pub fn log_step(&self, metrics: &Metrics, transcript: &[Line]) -> Result<()> {
        self.append(METRICS, &[metrics])?;
        self.append(TRANSCRIPTS, transcript)
    }

    fn append(&self, name: &str, records: &[impl Serialize]) -> Result<()> {
        let mut text = Vec::new();
        files::write_json_lines(&mut text, records)?;
        self.log(name)?.write_all(&text).with_context(|| format!("cannot write {name}"))
    }

    pub fn save_adapter(&self, name: &str, policy: &Policy, config: &Config) -> Result<()> {
        let adapter = policy.adapter()?.to_peft(policy.base().architecture(), &config.backbone)?;
        files::save_adapter(&self.path.join(name), &adapter)
    }

    /// The checkpoint goes last, so that nothing else in the folder is older than it.
    pub fn save(&self, state: &mut State, config: &Config, endpoint_usage: Value) -> Result<()> {
        for (name, length) in LOGS.into_iter().zip(&mut state.progress.log_bytes) {
            let log = self.log(name)?;
            log.sync_all()?;
            *length = log.metadata()?.len();
        }
        self.save_adapter(ADAPTER, &state.policy, config)?;
        if let Some(scaffolder) = &state.scaffolder {
            self.save_adapter(SCAFFOLDER, scaffolder, config)?;
        }
        files::replace_json(&self.path.join(SUMMARY), &Summary::new(&state.progress, endpoint_usage))?;
        checkpoint::save(&self.path.join(CHECKPOINTS), state)
    }
}
