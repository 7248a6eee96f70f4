//! Checksums of what a run knows only by its path, so that other files in that place are noticed.

use super::layout::{FINGERPRINTS, stored_input};
use crate::{config::Config, support::files};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    io,
    path::Path,
};
use stretch_domains::data::{DUEL_PROBLEMS, sha256};
use stretch_model::{Source, fingerprint};

/// What is read of contexts that are a folder.
const RECORD_FILES: [&str; 3] = [DUEL_PROBLEMS, "description.txt", "sample.json"];

/// Each is `None` for what has a name and not a path, and in a run that was stored before there were any.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fingerprints {
    backbone: Option<String>,
    contexts: Option<String>,
    /// The commit of a backbone from the hub.
    revision: Option<String>,
}

/// A run keeps to the commit that it began with, wherever the hub's main branch has moved.
pub fn source_of_run(run: Option<&Path>, backbone: &str) -> Result<Source> {
    let revision = run.map(Fingerprints::stored).transpose()?.and_then(|stored| stored.revision);
    Ok(Source::locate(backbone)?.at(revision))
}

fn of_folder(folder: &Path, depth: usize) -> Result<String> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut sums = String::new();
    for path in paths {
        if path.is_dir() && depth > 0 {
            sums += &of_folder(&path, depth - 1)?;
        } else if RECORD_FILES.iter().any(|name| path.ends_with(name)) {
            sums += &sha256(fs::read(path)?);
        }
    }
    Ok(sums)
}

/// A pipe has none, since it can be read only once.
fn of_contexts(path: &Path) -> Result<Option<String>> {
    if path.is_dir() {
        return Ok(Some(sha256(of_folder(path, 1)?)));
    }
    path.is_file().then(|| files::checksum(|out| Ok(io::copy(&mut File::open(path)?, out).map(drop)?))).transpose()
}

fn differ(stored: &Option<String>, current: &Option<String>) -> bool {
    stored.is_some() && current.is_some() && stored != current
}

impl Fingerprints {
    pub fn of_backbone(source: &Source) -> Result<Self> {
        Ok(Self { backbone: fingerprint(source)?, contexts: None, revision: source.revision()? })
    }

    pub fn with_contexts(self, config: &Config) -> Result<Self> {
        Ok(Self { contexts: of_contexts(Path::new(&config.contexts))?, ..self })
    }

    fn stored(run: &Path) -> Result<Self> {
        let Some(file) = stored_input(run, FINGERPRINTS) else { return Ok(Self::default()) };
        Ok(files::read_json(&file)?.unwrap_or_default())
    }

    /// What `run` was begun with, if that differs from these.
    pub fn change_since(&self, run: &Path, config: &Config) -> Result<Option<String>> {
        let stored = Self::stored(run)?;
        if differ(&stored.backbone, &self.backbone) {
            return Ok(Some(format!("the model that was then in {}", config.backbone)));
        }
        Ok(differ(&stored.contexts, &self.contexts)
            .then(|| format!("the contexts that were then in {}", config.contexts)))
    }

    pub fn check_same(&self, run: &Path, config: &Config) -> Result<()> {
        if let Some(change) = self.change_since(run, config)? {
            bail!(
                "{} was begun with {change}, which has changed. Restore that or, to go on all the same, remove the run's checkpoints/{FINGERPRINTS}",
                run.display()
            );
        }
        Ok(())
    }
}
