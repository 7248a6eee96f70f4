//! The rows of a file, whatever its format, and the limits on their size.

use super::{numbers::exact_value, schema::Schema};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::Path;

pub(super) const MAX_FILE_BYTES: usize = 256 << 20;
pub(super) const MAX_RECORD_BYTES: usize = 4 << 20;
pub(super) const MAX_RECORDS: usize = 1_000_000;
/// Of a set of prompts, which stays on the disk.
pub(super) const MAX_SET_RECORDS: usize = 20_000_000;
pub(super) const MAX_SET_BYTES: u64 = 32 << 30;
/// Lines that may stand above the header or the first record.
pub(super) const MAX_TITLE_LINES: usize = 20;

/// Takes each row's place, such as "line 3", and its JSON.
pub(super) type Sink<'a> = &'a mut dyn FnMut(String, String) -> Result<()>;

struct Row {
    place: String,
    /// Parsed, it can take many times the room.
    json: String,
}

impl Row {
    fn value(&self) -> Result<Value> {
        exact_value(&self.json)
    }
}

#[derive(Default)]
pub(super) struct Rows {
    all: Vec<Row>,
    bytes: usize,
}

pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        Value::String(text) => text.trim().is_empty(),
        other => other.is_null(),
    }
}

impl Rows {
    pub fn push(&mut self, place: String, json: impl ToString) -> Result<()> {
        let json = json.to_string();
        self.bytes += json.len();
        ensure!(json.len() <= MAX_RECORD_BYTES, "{place} is past the limit of {} MiB a record", MAX_RECORD_BYTES >> 20);
        ensure!(self.all.len() < MAX_RECORDS, "it is past the limit of {MAX_RECORDS} records");
        // Column names repeat in every record, and Parquet is compressed.
        ensure!(self.bytes <= 2 * MAX_FILE_BYTES, "its records are past the limit of {} MiB", MAX_FILE_BYTES >> 19);
        self.all.push(Row { place, json });
        Ok(())
    }

    /// A row whose fields are all empty is blank, whatever its other columns hold.
    pub fn without_blanks(mut self, schema: &Schema) -> Self {
        let is_blank_row = |row: Value| {
            let columns = row.as_object().into_iter().flatten();
            let fields: Vec<&Value> = columns.filter(|(key, _)| schema.knows(key)).map(|(_, cell)| cell).collect();
            if fields.is_empty() { is_blank(&row) } else { fields.into_iter().all(is_blank) }
        };
        self.all.retain(|row| !row.value().is_ok_and(is_blank_row));
        self
    }

    pub fn pour_into(self, sink: Sink) -> Result<()> {
        self.all.into_iter().try_for_each(|row| sink(row.place, row.json))
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.all.iter().flat_map(Row::value)
    }

    pub fn parse<T>(self, path: &Path, parse: impl Fn(Value) -> Result<T>) -> Result<Vec<T>> {
        ensure!(!self.all.is_empty(), "{} has no records", path.display());
        let parse =
            |row: Row| row.value().and_then(&parse).with_context(|| format!("{}, {}", path.display(), row.place));
        self.all.into_iter().map(parse).collect()
    }
}
