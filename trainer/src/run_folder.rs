//! A run's folder: its lock, its logs and where everything in it goes.

use crate::{
    checkpoint::{self, Checkpoint},
    config::{Config, Layers},
    files,
    state::State,
    task::Endpoints,
};
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;
use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

pub const ADAPTER: &str = "adapter";
pub const WARMUP: &str = "warmup";
const CONFIG: &str = "config.toml";
const CHECKPOINTS: &str = "checkpoints";
const SUMMARY: &str = "summary.json";
const LOGS: [&str; 2] = ["metrics.jsonl", "transcripts.jsonl"];

/// The one writer of a run.
pub struct RunFolder {
    pub path: PathBuf,
    _lock: File,
}

pub fn stored_settings(path: &Path) -> Result<Layers> {
    ensure!(path.join(CONFIG).is_file(), "{} is not a run: it has no {CONFIG}", path.display());
    let mut layers = Layers::default();
    layers.add_file(&path.join(CONFIG))?;
    Ok(layers)
}

/// The run's own copy of `--contexts`, which lets it resume wherever it is moved.
pub fn stored_contexts(path: &Path) -> PathBuf {
    path.join(CHECKPOINTS).join("contexts.jsonl")
}

pub fn ledgers(path: &Path) -> PathBuf {
    path.join(CHECKPOINTS)
}

pub fn check_unused(path: &Path) -> Result<()> {
    ensure!(!path.is_file(), "--out {} is a file", path.display());
    if let Some(name) =
        [CONFIG, CHECKPOINTS, SUMMARY, ADAPTER, WARMUP].into_iter().chain(LOGS).find(|name| path.join(name).exists())
    {
        bail!(
            "{0} already holds another run's {name}; choose another --out, or continue it with --resume {0}",
            path.display()
        );
    }
    Ok(())
}

impl RunFolder {
    pub fn lock(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), _lock: files::lock_folder(path)? })
    }

    pub fn create(path: &Path, config: &Config) -> Result<Self> {
        let folder = Self::lock(path)?;
        check_unused(path)?;
        files::replace(&path.join(CONFIG), toml::to_string(config)?)?;
        Ok(folder)
    }

    pub fn latest_checkpoint(&self) -> Result<Option<Checkpoint>> {
        Checkpoint::latest(&self.path.join(CHECKPOINTS))
    }

    fn log(&self, name: &str) -> Result<File> {
        File::options()
            .append(true)
            .create(true)
            .open(self.path.join(name))
            .with_context(|| format!("cannot write {name}"))
    }

    /// Drops what was logged after the state was saved: those steps will run again.
    pub fn rewind_logs(&self, state: &State) -> Result<()> {
        for (name, length) in LOGS.into_iter().zip(state.progress.log_bytes) {
            let log = self.log(name)?;
            log.set_len(length.min(log.metadata()?.len()))?;
        }
        Ok(())
    }

    pub fn append(&self, metrics: &impl Serialize, transcript: &[impl Serialize]) -> Result<()> {
        let transcript = transcript.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        for (name, lines) in LOGS.into_iter().zip([vec![serde_json::to_string(metrics)?], transcript]) {
            let text: String = lines.into_iter().map(|line: String| line + "\n").collect();
            self.log(name)?.write_all(text.as_bytes()).with_context(|| format!("cannot write {name}"))?;
        }
        Ok(())
    }

    pub fn save_adapter(&self, name: &str, state: &State, config: &Config) -> Result<()> {
        files::save_adapter(
            &self.path.join(name),
            &state.policy.adapter()?.to_peft(state.policy.base().architecture(), &config.backbone)?,
        )
    }

    /// The checkpoint goes last, so that nothing else in the folder is older than it.
    pub fn save(&self, state: &mut State, config: &Config, endpoints: &Endpoints) -> Result<()> {
        for (name, length) in LOGS.into_iter().zip(&mut state.progress.log_bytes) {
            let log = self.log(name)?;
            log.sync_all()?;
            *length = log.metadata()?.len();
        }
        self.save_adapter(ADAPTER, state, config)?;
        let progress = &state.progress;
        let summary = json!({
            "steps": progress.step,
            "generated_tokens": progress.generated_tokens,
            "skipped_contexts": progress.skipped_contexts,
            "heldout": progress.heldout,
            "usage": endpoints.usage(),
        });
        files::replace_json(&self.path.join(SUMMARY), &summary)?;
        checkpoint::save(&self.path.join(CHECKPOINTS), state)
    }
}
