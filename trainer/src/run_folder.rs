//! A run's folder: its lock, its logs and where everything in it goes.

use crate::{
    checkpoint::{self, Checkpoint},
    config::{Config, Layers},
    endpoints::Endpoints,
    files,
    heldout::Heldout,
    state::State,
};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
};
use stretch_model::Policy;

pub const ADAPTER: &str = "adapter";
pub const WARMUP: &str = "warmup";
const SCAFFOLDER: &str = "scaffolder";
pub const CONFIG: &str = "config.toml";
const CHECKPOINTS: &str = "checkpoints";
const SUMMARY: &str = "summary.json";
pub const METRICS: &str = "metrics.jsonl";
pub const TRANSCRIPTS: &str = "transcripts.jsonl";
pub const CONTEXTS_FILE: &str = "contexts.jsonl";
pub const HELDOUT_FILE: &str = "heldout.jsonl";
pub const DOMAIN_FILE: &str = "domain.py";
const LOGS: [&str; 2] = [METRICS, TRANSCRIPTS];

/// summary.json.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub steps: usize,
    pub generated_tokens: usize,
    skipped_contexts: usize,
    pub heldout: Heldout,
    usage: Value,
}

impl Summary {
    /// `None` until the run has saved once.
    pub fn read(run: &Path) -> Result<Option<Self>> {
        files::read_json(&run.join(SUMMARY))
    }
}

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

/// A log's lines as JSON. A last one that does not parse is still being written, and is left out.
pub fn read_log(path: &Path) -> Result<impl Iterator<Item = Result<Value>>> {
    let file = path
        .exists()
        .then(|| File::open(path))
        .transpose()
        .with_context(|| format!("cannot read {}", path.display()))?;
    let mut lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n')).zip(1u64..).peekable();
    Ok(std::iter::from_fn(move || {
        let (line, number) = lines.next()?;
        let value = line.map_err(anyhow::Error::from).and_then(|line| Ok(serde_json::from_slice(&line)?));
        let value = value.with_context(|| format!("cannot read line {number} of {}", path.display()));
        (value.is_ok() || lines.peek().is_some()).then_some(value)
    }))
}

/// The run's own copy of an input, which lets it resume wherever it is moved.
pub fn stored_input(path: &Path, name: &str) -> Option<PathBuf> {
    Some(path.join(CHECKPOINTS).join(name)).filter(|file| file.exists())
}

/// For a rank that only reads the folder.
pub fn checkpoint_named(path: &Path, name: &str) -> Result<Checkpoint> {
    let file = path.join(CHECKPOINTS).join(name);
    let checkpoint = checkpoint::read(&file).and_then(|checkpoint| checkpoint.context("it is damaged"));
    checkpoint
        .with_context(|| format!("cannot read {}; to resume, all ranks must see the run's folder", file.display()))
}

pub fn ledgers(path: &Path) -> PathBuf {
    path.join(CHECKPOINTS)
}

fn first_checkpoint() -> PathBuf {
    Path::new(CHECKPOINTS).join(checkpoint::name_of_step(0))
}

pub fn has_checkpoint(path: &Path) -> Result<bool> {
    Ok(!checkpoint::list(&path.join(CHECKPOINTS))?.is_empty())
}

/// Of a run that was stopped before its first step.
pub fn has_warmed_up(path: &Path) -> bool {
    path.join(first_checkpoint()).exists()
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
        let adapter = fs::read_dir(other.join(WARMUP))?.map(|entry| Ok(Path::new(WARMUP).join(entry?.file_name())));
        for name in adapter.chain([anyhow::Ok(first_checkpoint())]) {
            let name = name?;
            files::replace(&self.path.join(&name), fs::read(other.join(&name))?)?;
        }
        Ok(())
    }

    /// For a run that has taken no step, and whose settings are about to change.
    pub fn forget_progress(&self) -> Result<()> {
        let checkpoints = checkpoint::list(&self.path.join(CHECKPOINTS))?;
        let inputs = [CONTEXTS_FILE, HELDOUT_FILE, DOMAIN_FILE].map(|name| stored_input(&self.path, name));
        let stale = checkpoints.into_iter().chain([self.path.join(SUMMARY)]).chain(inputs.into_iter().flatten());
        Ok(stale.filter(|path| path.exists()).try_for_each(fs::remove_file)?)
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

    pub fn save_adapter(&self, name: &str, policy: &Policy, config: &Config) -> Result<()> {
        files::save_adapter(
            &self.path.join(name),
            &policy.adapter()?.to_peft(policy.base().architecture(), &config.backbone)?,
        )
    }

    /// The checkpoint goes last, so that nothing else in the folder is older than it.
    pub fn save(&self, state: &mut State, config: &Config, endpoints: &Endpoints) -> Result<()> {
        for (name, length) in LOGS.into_iter().zip(&mut state.progress.log_bytes) {
            let log = self.log(name)?;
            log.sync_all()?;
            *length = log.metadata()?.len();
        }
        self.save_adapter(ADAPTER, &state.policy, config)?;
        if let Some(scaffolder) = &state.scaffolder {
            self.save_adapter(SCAFFOLDER, scaffolder, config)?;
        }
        let progress = &state.progress;
        let summary = Summary {
            steps: progress.step,
            generated_tokens: progress.generated_tokens,
            skipped_contexts: progress.skipped_contexts,
            heldout: progress.heldout.clone(),
            usage: endpoints.usage(),
        };
        files::replace_json(&self.path.join(SUMMARY), &summary)?;
        checkpoint::save(&self.path.join(CHECKPOINTS), state)
    }
}
