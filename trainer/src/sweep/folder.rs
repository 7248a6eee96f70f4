//! A sweep's folder: sweep.json, which lists its runs, their folders, and the warm-ups that they share.

use super::file::Arm;
use crate::{
    config::{Adapters, Config, Layers, Scaffolder, flatten},
    files, report,
    run_folder::{CONFIG, DOMAIN_FILE, RunFolder, Summary, has_warmed_up, stored_input, stored_settings},
};
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
};
use stretch_domains::data::read_text;
use toml::{Table, Value};

const FORMAT_VERSION: u32 = 1;
pub(super) const MANIFEST: &str = "sweep.json";
pub(super) const CSV: &str = "results.csv";
pub(super) const MARKDOWN: &str = "results.md";
const WARMUPS: &str = "warmups";
pub(super) const OWN_NAMES: [&str; 5] = [MANIFEST, CSV, MARKDOWN, WARMUPS, report::FILE];

/// Tables and keys that say how a run is carried out, not what it is. They may change when a sweep resumes.
const OPERATIONAL: [&str; 12] = [
    "device",
    "python",
    "checkpoint",
    "memory",
    "gpu",
    "api_key_env",
    "concurrency",
    "timeout_seconds",
    "retries",
    "retry_seconds",
    "call_limit",
    "token_limit",
];
/// Tables and keys that nothing reads before self-play. A key that is not listed gives its run another warm-up.
const OF_SELF_PLAY: [&str; 17] = [
    "ablation",
    "epochs",
    "budget_tokens",
    "stretch",
    "replay",
    "scaffolder",
    "optim.lr",
    "scaffolder_lr_scale",
    "schedule",
    "ramp",
    "loss",
    "kl",
    "clip",
    "dropout",
    "during",
    "epoch_size",
    "steps",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    format_version: u32,
    /// False in a sweep that was begun before the settings of configs/format-1.toml. All its runs do without them.
    #[serde(default)]
    has_newer_settings: bool,
    pub arms: Vec<ListedArm>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListedArm {
    pub name: String,
    pub control: String,
    /// By seed, why its run last failed, if it did.
    pub errors: BTreeMap<u64, Option<String>>,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self> {
        let stored = files::read_versioned(&folder.join(MANIFEST), FORMAT_VERSION)?;
        Ok(stored.unwrap_or(Self { format_version: FORMAT_VERSION, has_newer_settings: true, arms: Vec::new() }))
    }
}

/// What lies under the sweep file's own settings.
pub(super) fn older_behaviour(folder: &Path) -> Result<Layers> {
    if Manifest::read(folder)?.has_newer_settings { Ok(Layers::default()) } else { Layers::of_format_1() }
}

pub fn run_name(arm: &str, seed: u64) -> String {
    format!("{arm}/seed-{seed}")
}

/// A run that is still to finish.
pub struct Pending {
    /// Its folder within the sweep's.
    pub name: String,
    /// The warm-up that it starts from, unless it has started.
    pub warmup: Option<String>,
    pub seed: u64,
}

pub struct SweepFolder {
    pub path: PathBuf,
    manifest: Manifest,
    _lock: File,
}

/// `warmup.steps` is the one key that a name in these lists would match by mistake.
fn settings_but(config: &Config, left_out: &[&str]) -> Result<Vec<(String, Value)>> {
    let is_left_out =
        |key: &str| key != "warmup.steps" && key.split('.').chain([key]).any(|name| left_out.contains(&name));
    Ok(flatten(Table::try_from(config)?, "").into_iter().filter(|(key, _)| !is_left_out(key)).collect())
}

fn domain_source(config: &Config) -> Result<Option<String>> {
    config.domain.file().map(read_text).transpose()
}

/// The first thing with which the run in `folder` was started, and which `config` has otherwise.
fn first_change(folder: &Path, config: &Config) -> Result<Option<String>> {
    if !folder.join(CONFIG).exists() {
        return Ok(None);
    }
    if let Some(copy) = stored_input(folder, DOMAIN_FILE)
        && Some(read_text(&copy)?) != domain_source(config)?
    {
        return Ok(Some(format!("the domain file as it is in {}", copy.display())));
    }
    let stored = settings_but(&stored_settings(folder)?.resolve_stored()?, &OPERATIONAL)?;
    let changed = stored.into_iter().zip(settings_but(config, &OPERATIONAL)?).find(|(old, new)| old != new);
    Ok(changed.map(|((key, old), _)| format!("{key} = {old}")))
}

/// The domain file goes along, so that an edit while the sweep runs reaches none of its runs.
fn set_up(folder: &RunFolder, config: &Config) -> Result<()> {
    folder.write_settings(config)?;
    domain_source(config)?.iter().try_for_each(|source| folder.keep_input(DOMAIN_FILE, source))
}

fn has_stepped(folder: &Path) -> Result<bool> {
    Ok(Summary::read(folder)?.is_some_and(|summary| summary.steps > 0))
}

impl SweepFolder {
    /// Changes nothing but the lock unless every run that has begun still has its settings.
    pub fn open(path: &Path, arms: &[Arm]) -> Result<Self> {
        ensure!(!path.join(CONFIG).exists(), "{} holds a single run; choose another --out", path.display());
        let (_lock, mut manifest) = (files::lock_folder(path)?, Manifest::read(path)?);
        for arm in arms {
            for config in &arm.runs {
                let folder = path.join(run_name(&arm.name, config.seed));
                if let Some(old) = first_change(&folder, config)?
                    && has_stepped(&folder)?
                {
                    bail!(
                        "{} was run with {old}, which has changed; restore that, or choose another --out",
                        folder.display()
                    );
                }
            }
            let place = manifest.arms.iter().position(|listed| listed.name == arm.name).unwrap_or(manifest.arms.len());
            if place == manifest.arms.len() {
                manifest.arms.push(ListedArm {
                    name: arm.name.clone(),
                    control: String::new(),
                    errors: BTreeMap::new(),
                });
            }
            manifest.arms[place].control.clone_from(&arm.control);
            manifest.arms[place].errors.extend(arm.runs.iter().map(|config| (config.seed, None)));
        }
        Ok(Self { path: path.into(), manifest, _lock })
    }

    /// Writes every run's settings, and returns those that have not finished, a whole seed after another.
    pub fn prepare(&self, arms: &[Arm]) -> Result<Vec<Pending>> {
        let mut pending = Vec::new();
        for (arm, config) in (0..arms[0].runs.len()).flat_map(|seed| arms.iter().map(move |arm| (arm, &arm.runs[seed])))
        {
            let name = run_name(&arm.name, config.seed);
            let path = self.path.join(&name);
            if Summary::read(&path)?.is_some_and(|summary| summary.heldout.r#final.is_some()) {
                continue;
            }
            let (folder, started) = (RunFolder::lock(&path)?, has_stepped(&path)?);
            if first_change(&path, config)?.is_some() {
                folder.forget_progress()?;
            }
            set_up(&folder, config)?;
            let warmup = (!started).then(|| self.prepare_warmup(config)).transpose()?;
            pending.push(Pending { name, warmup, seed: config.seed });
        }
        files::replace_json(&self.path.join(MANIFEST), &self.manifest)?;
        Ok(pending)
    }

    fn prepare_warmup(&self, config: &Config) -> Result<String> {
        let mut settings = settings_but(config, &[&OPERATIONAL[..], &OF_SELF_PLAY].concat())?;
        if !self.manifest.has_newer_settings {
            // Its warm-ups were named without them.
            let older = Layers::of_format_1()?;
            settings.retain(|setting| !older.holds(setting));
        }
        let identity = serde_json::to_vec(&(settings, domain_source(config)?))?;
        let name = format!("{WARMUPS}/seed-{}-{:08x}", config.seed, crc32fast::hash(&identity));
        if !has_warmed_up(&self.path.join(&name)) {
            // What one arm alone needs, such as an endpoint's key, must not fail the others' warm-up.
            let mut plain = config.clone();
            let roles = &mut plain.stretch;
            (roles.scaffolder, roles.adapters, roles.scaffolder_sft_steps) = (Scaffolder::Trained, Adapters::Shared, 0);
            set_up(&RunFolder::lock(&self.path.join(&name))?, &plain)?;
        }
        Ok(name)
    }

    pub fn record_failure(&mut self, run: &Pending, error: String) -> Result<()> {
        for arm in self.manifest.arms.iter_mut().filter(|arm| run_name(&arm.name, run.seed) == run.name) {
            arm.errors.insert(run.seed, Some(error.clone()));
        }
        files::replace_json(&self.path.join(MANIFEST), &self.manifest)
    }
}
