//! An evaluation's folder. It belongs to one protocol, so that results of two are never mixed.

use crate::support::files;
use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
};
use stretch_domains::{Journal, data::read_text};

pub const RESULTS: &str = "results.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const LOG: &str = "eval.log";
const PROTOCOL: &str = "protocol.json";
const ATTEMPTS: &str = "attempts.jsonl";

pub struct Folder {
    path: PathBuf,
    _lock: File,
}

/// One attempt at each row.
pub struct Sample<Attempt> {
    /// The latest for each row.
    pub attempts: BTreeMap<usize, Attempt>,
    journal: Journal,
}

pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).with_context(|| format!("{} is not JSON", path.display()))
}

fn has_attempts(path: &Path) -> bool {
    path.join(ATTEMPTS).metadata().is_ok_and(|file| file.len() > 0)
}

fn check_same_protocol(path: &Path, protocol: &Value) -> Result<()> {
    let stored = read_json(&path.join(PROTOCOL))?;
    for (key, value) in protocol.as_object().into_iter().flatten() {
        ensure!(
            stored[key] == *value,
            "{} holds another evaluation, whose `{key}` is {}; choose another --out",
            path.display(),
            stored[key]
        );
    }
    Ok(())
}

impl Folder {
    pub fn open(path: &Path, protocol: &Value) -> Result<Self> {
        let is_ours = read_json(&path.join(PROTOCOL)).is_ok_and(|stored| stored["format_version"].is_number());
        if !is_ours {
            files::check_free(path, [PROTOCOL, RESULTS, SUMMARY, ATTEMPTS, "config.toml"])?;
        }
        let lock = files::lock_folder(path)?;
        // Until a row is done, a setting that was wrong can still be put right.
        if has_attempts(path) {
            check_same_protocol(path, protocol)?;
        } else {
            files::replace_json(&path.join(PROTOCOL), protocol)?;
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// From 0.
    pub fn sample<Attempt: DeserializeOwned>(&self, number: usize) -> Result<Sample<Attempt>> {
        let name = if number == 0 { ATTEMPTS.into() } else { format!("attempts-{}.jsonl", number + 1) };
        let mut attempts = BTreeMap::new();
        let journal = Journal::open(&self.path.join(name), |(row, attempt), _| {
            attempts.insert(row, attempt);
        })?;
        Ok(Sample { attempts, journal })
    }
}

impl<Attempt: Serialize> Sample<Attempt> {
    pub fn record(&mut self, row: usize, attempt: Attempt) -> Result<()> {
        self.journal.append(&(row, &attempt))?;
        self.attempts.insert(row, attempt);
        Ok(())
    }
}
