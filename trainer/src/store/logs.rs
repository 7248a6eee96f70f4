//! Reads a run's logs, while it may still be writing them.

use super::layout::METRICS;
use crate::train::metrics::Metrics;
use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

pub fn read_metrics(run: &Path) -> Result<impl Iterator<Item = Result<Metrics>> + use<>> {
    read_log(run.join(METRICS))
}

/// A line that is not JSON was torn, or is still being written, and is left out.
pub fn read_log<T: DeserializeOwned>(path: PathBuf) -> Result<impl Iterator<Item = Result<T>>> {
    let mut file = None;
    if path.exists() {
        file = Some(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    Ok(lines.zip(1u64..).filter_map(move |(line, number)| {
        parse(line).with_context(|| format!("cannot read line {number} of {}", path.display())).transpose()
    }))
}

fn parse<T: DeserializeOwned>(line: io::Result<Vec<u8>>) -> Result<Option<T>> {
    let Ok(value) = serde_json::from_slice(&line?) else { return Ok(None) };
    Ok(Some(serde_json::from_value(value)?))
}

/// Shortens a log to the whole lines within its first `length` bytes.
pub(super) fn cut(log: &File, length: u64) -> Result<()> {
    let mut end = length.min(log.metadata()?.len());
    let mut last = [0];
    while end > 0 {
        log.read_exact_at(&mut last, end - 1)?;
        if last == *b"\n" {
            break;
        }
        end -= 1;
    }
    Ok(log.set_len(end)?)
}
