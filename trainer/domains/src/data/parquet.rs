use super::rows::{MAX_FILE_BYTES, Rows};
use anyhow::{Result, anyhow, ensure};
use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::{Field, Row},
};
use serde_json::Value;

fn record(row: &Row) -> Value {
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

/// Some writers store text as plain bytes, which the library would give as base64.
fn value(field: &Field) -> Value {
    match field {
        Field::Bytes(bytes) => bytes.as_utf8().ok().into(),
        Field::Group(row) => record(row),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        other => other.to_json_value(),
    }
}

pub(super) fn rows(bytes: Vec<u8>) -> Result<Rows> {
    let read = || {
        let (reader, mut rows) = (SerializedFileReader::new(bytes::Bytes::from(bytes))?, Rows::default());
        let unpacked: f64 = reader.metadata().row_groups().iter().map(|group| group.total_byte_size() as f64).sum();
        ensure!(unpacked <= MAX_FILE_BYTES as f64, "unpacked, it is past the limit of {} MiB", MAX_FILE_BYTES >> 20);
        for (row, number) in reader.get_row_iter(None)?.zip(1..) {
            rows.push(format!("row {number}"), record(&row?))?;
        }
        Ok(rows)
    };
    // The library panics on some damaged files and rare column types.
    std::panic::catch_unwind(read).unwrap_or_else(|_| Err(anyhow!("it is damaged, or has a column of a rare type")))
}
