//! Contexts or questions for a user's own domain: any JSON values, each kept as its text.

use super::{
    file::{read_rows, read_text},
    json::members,
    rows::{MAX_RECORD_BYTES, MAX_RECORDS},
    schema::Schema,
};
use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value, json, value::RawValue};
use std::path::Path;

/// A table's rows are objects, and the lines of a .txt file are strings.
pub fn read_values(path: &Path) -> Result<Vec<String>> {
    let values = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("csv" | "tsv" | "parquet") => {
            let schema = Schema::new(&[], &[], &[])?;
            read_rows(path, &schema)?.without_blanks(&schema).values().map(|row| trimmed(row).to_string()).collect()
        }
        Some("txt") => {
            let text = read_text(path)?;
            text.split(['\r', '\n'])
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .map(|line| json!(line).to_string())
                .collect()
        }
        extension => json_values(&read_text(path)?, extension == Some("jsonl"))
            .with_context(|| format!("cannot read {} as JSON lines or a JSON array", path.display()))?,
    };
    ensure!(!values.is_empty(), "{} has no records", path.display());
    ensure!(
        values.len() <= MAX_RECORDS && values.iter().all(|value| value.len() <= MAX_RECORD_BYTES),
        "{} is past the limit of {MAX_RECORDS} records, or of {} MiB a record",
        path.display(),
        MAX_RECORD_BYTES >> 20
    );
    Ok(values)
}

pub(super) fn trimmed(row: Value) -> Value {
    let cells = row.as_object().into_iter().flatten().filter(|(name, _)| !name.trim().is_empty());
    let trim = |cell: &Value| cell.as_str().map_or(cell.clone(), |text| text.trim().into());
    cells.map(|(name, cell)| (name.trim(), trim(cell))).collect()
}

/// A lone array is the list of values, unless it is one line of a file of lines.
fn json_values(text: &str, is_lines: bool) -> Result<Vec<String>> {
    let mut values =
        Deserializer::from_str(text).into_iter().take(MAX_RECORDS + 1).collect::<Result<Vec<&RawValue>, _>>()?;
    if let [only] = values[..]
        && (!is_lines || only.get().contains('\n'))
        && only.get().starts_with('[')
    {
        values = members(only)?.into_iter().map(|(_, item)| item).collect();
    }
    // JSON has no line end within a string.
    Ok(values.iter().map(|value| value.get().replace(['\r', '\n'], "")).collect())
}
