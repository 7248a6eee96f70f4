//! TensorBoard's event file: TFRecords of `Event` protocol buffers, a scalar for each number in the metrics.

use crate::run_folder::CONFIG;
use anyhow::{Context, Result};
use serde_json::Value;
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::UNIX_EPOCH,
};

pub struct Events {
    file: File,
    /// When the run was made, plus its steps' seconds. A resume thus writes the same times again.
    wall_time: f64,
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// A string or a nested message, as field `number`.
fn delimited(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2], &varint(bytes.len() as u64)[..], bytes].concat()
}

/// The `Summary.Value`s of the numbers within `value`, each tagged by its path.
fn scalars(tag: &str, value: &Value) -> Vec<u8> {
    match (value.as_object(), value.as_f64()) {
        (Some(fields), _) => fields.iter().flat_map(|(name, inner)| scalars(&format!("{tag}/{name}"), inner)).collect(),
        (_, Some(number)) if tag != "/step" => {
            let simple_value = [&[2 << 3 | 5], &(number as f32).to_le_bytes()[..]].concat();
            delimited(1, &[delimited(1, tag.trim_start_matches('/').as_bytes()), simple_value].concat())
        }
        _ => Vec::new(),
    }
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
}

impl Events {
    /// Empties the run's file: a resume may repeat steps that are in it.
    pub fn create(run: &Path) -> Result<Self> {
        let folder = run.join("tensorboard");
        let file = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("events.out.tfevents.stretch")));
        let file = file.with_context(|| format!("cannot write in {}", folder.display()))?;
        let made = fs::metadata(run.join(CONFIG))?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut events = Self { file, wall_time: made.as_secs_f64() };
        events.write(0, &delimited(3, b"brain.Event:2"))?;
        Ok(events)
    }

    pub fn add(&mut self, metrics: &Value) -> Result<()> {
        self.wall_time += metrics["seconds"]["total"].as_f64().unwrap_or_default();
        self.write(metrics["step"].as_u64().unwrap_or_default(), &delimited(5, &scalars("", metrics)))
    }

    fn write(&mut self, step: u64, content: &[u8]) -> Result<()> {
        let event = [&[1 << 3 | 1], &self.wall_time.to_le_bytes()[..], &[2 << 3], &varint(step), content].concat();
        let record = [with_checksum(&(event.len() as u64).to_le_bytes()), with_checksum(&event)].concat();
        self.file.write_all(&record).context("cannot write TensorBoard's events")
    }
}
