//! An evaluation's folder. It belongs to one protocol, so that results of two are never mixed.

use crate::files;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{fs::File, path::Path};
use stretch_domains::{Journal, Reply, data::read_text, or::Execution};

pub const RESULTS: &str = "results.jsonl";
pub const SUMMARY: &str = "summary.json";
const PROTOCOL: &str = "protocol.json";
const ATTEMPTS: &str = "attempts.jsonl";

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub row: usize,
    pub reply: Option<Reply>,
    pub execution: Execution,
}

pub struct Folder {
    /// By row.
    pub attempts: Vec<Option<Attempt>>,
    journal: Journal,
    _lock: File,
}

pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).with_context(|| format!("{} is not JSON", path.display()))
}

impl Folder {
    pub fn open(path: &Path, protocol: &Value, rows: usize) -> Result<Self> {
        let is_ours = path.join(PROTOCOL).exists();
        for name in [RESULTS, SUMMARY, ATTEMPTS, "config.toml"] {
            ensure!(
                is_ours || !path.join(name).exists(),
                "{} already holds a {name}; choose another --out",
                path.display()
            );
        }
        let lock = files::lock_folder(path)?;
        let begun = path.join(ATTEMPTS).metadata().is_ok_and(|file| file.len() > 0);
        if begun {
            let stored = read_json(&path.join(PROTOCOL))?;
            if let Some((key, _)) =
                protocol.as_object().into_iter().flatten().find(|(key, value)| stored[*key] != **value)
            {
                bail!(
                    "{} holds another evaluation, whose `{key}` is {}; choose another --out",
                    path.display(),
                    stored[key]
                );
            }
        } else {
            files::replace_json(&path.join(PROTOCOL), protocol)?;
        }
        let mut attempts: Vec<Option<Attempt>> = (0..rows).map(|_| None).collect();
        let journal = Journal::open(&path.join(ATTEMPTS), |attempt: Attempt, _| {
            if let Some(slot) = attempts.get_mut(attempt.row) {
                *slot = Some(attempt);
            }
        })?;
        Ok(Self { attempts, journal, _lock: lock })
    }

    /// Rows without an attempt, or with one that was unscored.
    pub fn pending(&self) -> Vec<usize> {
        let is_scored =
            |row: &usize| self.attempts[*row].as_ref().is_some_and(|done| done.execution.executed().is_some());
        (0..self.attempts.len()).filter(|row| !is_scored(row)).collect()
    }

    pub fn record(&mut self, attempt: Attempt) -> Result<()> {
        self.journal.append(&attempt)?;
        let row = attempt.row;
        self.attempts[row] = Some(attempt);
        Ok(())
    }
}
