//! Parquet, a row at a time.

use super::rows::Sink;
use anyhow::{Result, anyhow, ensure};
use parquet::{
    basic::ConvertedType,
    file::reader::{ChunkReader, FileReader, SerializedFileReader},
    record::{Field, Row},
};
use serde_json::Value;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Rows that are decoded at once. The library's own number would take gigabytes where cells are long.
const BATCH: usize = 64;
/// The names that Parquet gives to the levels of a list.
const LIST_LEVELS: [&str; 3] = ["list", "element", "item"];

/// The paths of the columns whose text is JSON. `datasets` stores values of mixed types so.
struct JsonColumns(Vec<String>);

impl JsonColumns {
    fn record(&self, row: &Row, path: &str) -> Value {
        let cell = |(name, field): (&String, &Field)| (name.clone(), self.value(field, &format!("{path}/{name}")));
        row.get_column_iter().map(cell).collect()
    }

    fn value(&self, field: &Field, path: &str) -> Value {
        match field {
            Field::Str(text) if self.0.iter().any(|column| column == path) => {
                serde_json::from_str(text).unwrap_or_else(|_| text.clone().into())
            }
            // Some writers store text as plain bytes, which the library would give as base64.
            Field::Bytes(bytes) => bytes.as_utf8().ok().into(),
            Field::Group(row) => self.record(row, path),
            Field::ListInternal(list) => list.elements().iter().map(|item| self.value(item, path)).collect(),
            other => other.to_json_value(),
        }
    }
}

fn path_without_lists(parts: &[String]) -> String {
    let kept = parts.iter().enumerate().filter(|(depth, part)| *depth == 0 || !LIST_LEVELS.contains(&part.as_str()));
    kept.map(|(_, part)| format!("/{part}")).collect()
}

/// A file that says it holds more than the limits is refused before any row is read.
pub(super) fn each_row(source: impl ChunkReader + 'static, max_rows: usize, max_bytes: u64, sink: Sink) -> Result<()> {
    let read = || {
        let reader = SerializedFileReader::new(source)?;
        let described = reader.metadata().file_metadata();
        let unpacked: f64 = reader.metadata().row_groups().iter().map(|group| group.total_byte_size() as f64).sum();
        ensure!(described.num_rows() <= max_rows as i64, "it is past the limit of {max_rows} records");
        ensure!(unpacked <= max_bytes as f64, "unpacked, it is past the limit of {} MiB", max_bytes >> 20);
        let columns = described.schema_descr().columns().iter();
        let of_json = columns.filter(|column| column.converted_type() == ConvertedType::JSON);
        let json_columns = JsonColumns(of_json.map(|column| path_without_lists(column.path().parts())).collect());
        for (row, number) in reader.get_row_iter(None)?.with_batch_size(BATCH).zip(1..) {
            sink(format!("row {number}"), json_columns.record(&row?, "").to_string())?;
        }
        Ok(())
    };
    // The library panics on some damaged files and rare column types.
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(anyhow!("it is damaged, or has a column of a rare type")))
}
