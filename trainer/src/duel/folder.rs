//! Opens a duel's folder, and enters the file's players in it.

use super::{
    file::DuelFile,
    manifest::{Manifest, is_duel},
    problems::Problems,
    record::{ATTEMPTS, LEADERBOARD_CSV, LEADERBOARD_JSON, RECORD},
};
use crate::{config::Device, report, store::layout::CONFIG, support::files};
use anyhow::{Result, ensure};
use std::{
    fs::File,
    path::{Path, PathBuf},
};
use stretch_arena::Store;
use stretch_domains::data::DUEL_PROBLEMS;

const CALLS: &str = "calls.jsonl";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Play,
    /// Makes no folder, and leaves duel.json as it is.
    DryRun,
}

pub struct DuelFolder {
    pub path: PathBuf,
    pub store: Store,
    /// Those of the file, in the order in which they joined.
    pub roster: Vec<String>,
    _lock: Option<File>,
}

/// A new duel must not write over a run, or over files that have its own files' names.
fn check_unused(path: &Path) -> Result<()> {
    for name in [CONFIG, report::FILE, CALLS, RECORD, DUEL_PROBLEMS, ATTEMPTS, LEADERBOARD_JSON, LEADERBOARD_CSV] {
        ensure!(
            !path.join(name).exists(),
            "{} is no duel, and already holds a {name}; choose another --out",
            path.display()
        );
    }
    Ok(())
}

impl DuelFolder {
    /// `None` if no duel has begun there.
    pub fn kind_of_problems(path: &Path) -> Result<Option<Problems>> {
        Ok(Manifest::read(path)?.map(|manifest| manifest.problems))
    }

    pub fn open(path: &Path, file: &DuelFile, mode: Mode) -> Result<Self> {
        if !is_duel(path) {
            check_unused(path)?;
        }
        let needs_lock = mode == Mode::Play || is_duel(path);
        let lock = if needs_lock { Some(files::lock_folder(path)?) } else { None };
        let mut store = if is_duel(path) { Store::open(&path.join(CALLS))? } else { Store::default() };

        let mut manifest = Manifest::open(path, file)?;
        let is_fp8 = file.gpu.fp8 && file.device.resolved() != Device::Cpu;
        for player in &file.players {
            manifest.enter(player, is_fp8, &store, path)?;
        }
        if mode == Mode::Play {
            manifest.write(path)?;
            store = Store::open(&path.join(CALLS))?;
        }
        Ok(Self { path: path.into(), store, roster: manifest.roster(file), _lock: lock })
    }
}
