//! Reads a run's logs, while it may still be writing them.

use super::layout::METRICS;
use crate::selfplay::metrics::Metrics;
use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

pub fn read_metrics(run: &Path) -> Result<impl Iterator<Item = Result<Metrics>> + use<>> {
    read_log(run.join(METRICS))
}

/// A last line that does not parse is still being written, and is left out.
pub fn read_log<T: DeserializeOwned>(path: PathBuf) -> Result<impl Iterator<Item = Result<T>>> {
    let mut file = None;
    if path.exists() {
        file = Some(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    let mut numbered = lines.zip(1u64..).peekable();
    Ok(std::iter::from_fn(move || {
        let (line, number) = numbered.next()?;
        let record = parse(line).with_context(|| format!("cannot read line {number} of {}", path.display()));
        let is_last = numbered.peek().is_none();
        if record.is_err() && is_last { None } else { Some(record) }
    }))
}

fn parse<T: DeserializeOwned>(line: io::Result<Vec<u8>>) -> Result<T> {
    Ok(serde_json::from_slice(&line?)?)
}
