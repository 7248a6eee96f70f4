//! TensorBoard's event file: TFRecords of `Event` protocol buffers, a scalar for each number in the metrics.

use super::{scalars::scalars, sink::Sink};
use crate::{
    rollout::heldout::Point,
    store::layout::{CONFIG, TENSORBOARD},
    train::metrics::Metrics,
};
use anyhow::{Context, Result};
use serde_json::Value;
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::UNIX_EPOCH,
};

// The numbers of the fields, in TensorFlow's event.proto and summary.proto.
const EVENT_WALL_TIME: u8 = 1;
const EVENT_STEP: u8 = 2;
const EVENT_FILE_VERSION: u8 = 3;
const EVENT_SUMMARY: u8 = 5;
const SUMMARY_VALUE: u8 = 1;
const VALUE_TAG: u8 = 1;
const VALUE_SIMPLE: u8 = 2;

/// What TFRecord adds to a rotated checksum.
const CHECKSUM_MASK: u32 = 0xa282_ead8;

enum Wire {
    Varint = 0,
    Fixed64 = 1,
    Delimited = 2,
    Fixed32 = 5,
}

fn field(number: u8, wire: Wire, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | wire as u8], bytes].concat()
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

/// A string or a nested message.
fn delimited(number: u8, bytes: &[u8]) -> Vec<u8> {
    field(number, Wire::Delimited, &[&varint(bytes.len() as u64), bytes].concat())
}

fn scalar(tag: &str, number: f64) -> Vec<u8> {
    let tag = delimited(VALUE_TAG, tag.as_bytes());
    let value = field(VALUE_SIMPLE, Wire::Fixed32, &(number as f32).to_le_bytes());
    delimited(SUMMARY_VALUE, &[tag, value].concat())
}

fn summary_of(values: &Value) -> Vec<u8> {
    scalars(values).iter().flat_map(|(tag, number)| scalar(tag, *number)).collect()
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    let checksum = crc32c::crc32c(bytes).rotate_right(15).wrapping_add(CHECKSUM_MASK);
    [bytes, &checksum.to_le_bytes()].concat()
}

pub struct Events {
    file: File,
    /// When the run was made, plus its steps' seconds. A resume thus writes the same times again.
    wall_time: f64,
}

impl Events {
    /// Empties the run's file: a resume may repeat steps that are in it.
    pub fn create(run: &Path) -> Result<Self> {
        let folder = run.join(TENSORBOARD);
        let file = fs::create_dir_all(&folder)
            .and_then(|()| File::create(folder.join("events.out.tfevents.stretch")))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        let made = fs::metadata(run.join(CONFIG))?.modified()?;
        let wall_time = made.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let mut events = Self { file, wall_time };
        events.write(0, delimited(EVENT_FILE_VERSION, b"brain.Event:2"))?;
        Ok(events)
    }

    fn write(&mut self, step: usize, content: Vec<u8>) -> Result<()> {
        let wall_time = field(EVENT_WALL_TIME, Wire::Fixed64, &self.wall_time.to_le_bytes());
        let step = field(EVENT_STEP, Wire::Varint, &varint(step as u64));
        let event = [wall_time, step, content].concat();
        let length = (event.len() as u64).to_le_bytes();
        let record = [with_checksum(&length), with_checksum(&event)].concat();
        self.file.write_all(&record).context("cannot write TensorBoard's events")
    }
}

impl Sink for Events {
    fn step(&mut self, metrics: &Metrics) -> Result<Vec<String>> {
        self.wall_time += metrics.seconds.total;
        let summary = summary_of(&serde_json::to_value(metrics)?);
        self.write(metrics.step, delimited(EVENT_SUMMARY, &summary))?;
        Ok(Vec::new())
    }

    fn evaluation(&mut self, point: &Point) -> Result<Vec<String>> {
        let summary = summary_of(&point.figures());
        self.write(point.step, delimited(EVENT_SUMMARY, &summary))?;
        Ok(Vec::new())
    }
}
