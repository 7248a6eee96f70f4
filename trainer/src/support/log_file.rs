//! A copy of the log in a run's or an evaluation's folder, with the time of each line.

use anyhow::{Context, Result};
use std::{
    fs::File,
    io::Write,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

static FILE: Mutex<Option<File>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<File>> {
    FILE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The rest of this process's log is added to that file.
pub fn open(path: &Path) -> Result<()> {
    let file = File::options().append(true).create(true).open(path);
    *lock() = Some(file.with_context(|| format!("cannot write {}", path.display()))?);
    Ok(())
}

pub fn write(line: &str) {
    if let Some(file) = &mut *lock() {
        let stamped = format!("{} {}\n", chrono::Local::now().format("%F %T"), line.trim());
        // A full disk is reported by the next save, where it matters.
        let _ = file.write_all(stamped.as_bytes());
    }
}
