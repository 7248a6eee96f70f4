//! From a file, in whichever format, to its rows.

use super::{
    delimited, json, parquet,
    rows::{MAX_FILE_BYTES, Rows},
    schema::Schema,
};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::{fs::File, io::Read, path::Path};

/// What `source` holds, unless that is past the limit on a file.
pub(super) fn read_limited(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is past the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

fn reading<T>(path: &Path, understand: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    let read = || understand(read_limited(File::open(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// UTF-8, or UTF-16 with a byte order mark.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "it is not UTF-8; save it as UTF-8");
    Ok(text.into_owned())
}

pub fn read_text(path: &Path) -> Result<String> {
    reading(path, |bytes| decode(&bytes))
}

pub(super) fn read_rows(path: &Path, schema: &Schema) -> Result<Rows> {
    reading(path, |bytes| {
        if bytes.starts_with(b"PAR1") {
            return parquet::rows(bytes);
        }
        ensure!(!bytes.starts_with(b"PK\x03\x04"), "it is a workbook or an archive; save it as CSV");
        let text = decode(&bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let is_json = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv" | "tsv") => false,
            Some("json" | "jsonl" | "ndjson") => true,
            _ => json::start(&text).is_some(),
        };
        if is_json { json::rows(&text, |key| schema.knows(key)) } else { delimited::rows(&text, schema) }
    })
}

/// Parses each record of a JSON file. Keys reach `parse` trimmed and in lower case.
pub fn read_json_records<T>(path: &Path, parse: impl Fn(Value) -> Result<T>) -> Result<Vec<T>> {
    reading(path, |bytes| json::rows(&decode(&bytes)?, |_| true))?.parse(path, |record| parse(plain_keys(record)?))
}

fn plain_keys(value: Value) -> Result<Value> {
    match value {
        Value::Array(items) => items.into_iter().map(plain_keys).collect(),
        Value::Object(fields) => {
            let mut plain = serde_json::Map::new();
            for (key, value) in fields {
                ensure!(
                    plain.insert(key.trim().to_lowercase(), plain_keys(value)?).is_none(),
                    "`{key}` is given twice"
                );
            }
            Ok(plain.into())
        }
        other => Ok(other),
    }
}

/// Another system's replies, one for each record. A null one is missing, and an empty one is a reply.
pub fn read_responses(path: &Path) -> Result<Vec<Option<String>>> {
    let schema = Schema::new(&[("response", &["completion", "generation", "output"])], &[], &[])?;
    read_rows(path, &schema)?.parse(path, |record| match schema.required(&record, "response")? {
        Value::String(text) => Ok(Some(text.clone())),
        Value::Null => Ok(None),
        _ => bail!("its response is not text"),
    })
}
