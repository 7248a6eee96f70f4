//! A file of JSON lines that only grows, so that work done before a crash is not done again.

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

pub struct Journal {
    path: PathBuf,
    file: File,
    length: u64,
}

/// Where an entry is in its journal.
#[derive(Clone, Copy)]
pub struct Place {
    offset: u64,
    length: usize,
}

impl Journal {
    /// Gives `each` the entries so far. One that a crash cut short, or that is damaged, is passed over.
    pub fn open<T: DeserializeOwned>(path: &Path, mut each: impl FnMut(T, Place)) -> Result<Self> {
        let mut open = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let file = File::options().read(true).append(true).create(true).open(path)?;
            let (mut reader, mut line, mut offset) = (BufReader::new(&file), Vec::new(), 0);
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                if let Ok(entry) = serde_json::from_slice(&line) {
                    each(entry, Place { offset, length: line.len() });
                }
                offset += line.len() as u64;
                line.clear();
            }
            file.set_len(offset)?;
            anyhow::Ok(Self { path: path.into(), file, length: offset })
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn append(&mut self, entry: &impl Serialize) -> Result<Place> {
        let line = serde_json::to_string(entry)? + "\n";
        self.file.write_all(line.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))?;
        let place = Place { offset: self.length, length: line.len() };
        self.length += line.len() as u64;
        Ok(place)
    }

    pub fn read<T: DeserializeOwned>(&self, place: Place) -> Result<T> {
        let mut line = vec![0; place.length];
        self.file.read_exact_at(&mut line, place.offset)?;
        serde_json::from_slice(&line).with_context(|| format!("{} has changed", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_entry_is_dropped_and_the_others_are_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, b"[1]\n\xff\n[2]\n[3").unwrap();
        let mut journal = Journal::open(file.path(), |_: [u8; 1], _| {}).unwrap();
        let place = journal.append(&[4]).unwrap();
        assert_eq!(journal.read::<[u8; 1]>(place).unwrap(), [4]);
        let mut entries = Vec::new();
        Journal::open(file.path(), |[entry]: [u8; 1], _| entries.push(entry)).unwrap();
        assert_eq!(entries, [1, 2, 4]);
    }
}
