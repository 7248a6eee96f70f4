//! From a file, in whichever format, to its rows.

use super::{
    delimited, json, parquet,
    rows::{MAX_FILE_BYTES, MAX_RECORD_BYTES, MAX_RECORDS, MAX_SET_BYTES, MAX_SET_RECORDS, Rows, Sink},
    schema::Schema,
};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::Path,
};

const PARQUET_START: &[u8; 4] = b"PAR1";
/// A larger file of JSON lines is read a line at a time, and must have one record on each.
const STREAMED_BYTES: u64 = 32 << 20;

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
        if bytes.starts_with(PARQUET_START) {
            let mut rows = Rows::default();
            let bytes = bytes::Bytes::from(bytes);
            parquet::each_row(bytes, MAX_RECORDS, MAX_FILE_BYTES as u64, &mut |place, row| rows.push(place, row))?;
            return Ok(rows);
        }
        ensure!(!bytes.starts_with(b"PK\x03\x04"), "it is a workbook or an archive; save it as CSV");
        ensure!(!bytes.starts_with(b"\x1f\x8b"), "it is compressed; unpack it with gunzip");
        let text = decode(&bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let is_json = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv" | "tsv") => false,
            Some("json" | "jsonl" | "ndjson") => true,
            _ => json::start(&text).is_some(),
        };
        if is_json { json::rows(&text, |key| schema.knows(key)) } else { delimited::rows(&text, schema) }
    })
}

/// Each line that is not blank. `unit` names the lines in a message.
pub(super) fn each_line(mut source: impl BufRead, unit: &str, sink: Sink) -> Result<()> {
    for number in 1.. {
        let mut line = String::new();
        let length = (&mut source).take(MAX_RECORD_BYTES as u64 + 1).read_line(&mut line);
        let length = length.with_context(|| format!("{unit} {number}"))?;
        ensure!(
            length <= MAX_RECORD_BYTES,
            "{unit} {number} is past the limit of {} MiB a record",
            MAX_RECORD_BYTES >> 20
        );
        match line.trim_start_matches('\u{feff}').trim() {
            _ if length == 0 => break,
            "" => {}
            row => sink(format!("{unit} {number}"), json::without_nan(row).into())?,
        }
    }
    Ok(())
}

/// The rows of `read_rows`. Those of Parquet and of large JSON lines are never all in memory.
pub(super) fn each_row(path: &Path, schema: &Schema, sink: Sink) -> Result<()> {
    let named = || format!("cannot read {}", path.display());
    // A pipe can be opened only once.
    let Some(file) = path.is_file().then(|| File::open(path)).transpose().with_context(named)? else {
        return read_rows(path, schema)?.pour_into(sink).with_context(named);
    };
    let bytes = file.metadata()?.len();
    let mut start = [0; PARQUET_START.len()];
    let is_parquet = file.read_exact_at(&mut start, 0).is_ok() && start == *PARQUET_START;
    let is_lines = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl"));
    ensure!(bytes <= MAX_SET_BYTES, "{} is past the limit of {} GiB", path.display(), MAX_SET_BYTES >> 30);
    let read = match bytes {
        _ if is_parquet => parquet::each_row(file, MAX_SET_RECORDS, MAX_SET_BYTES, sink),
        STREAMED_BYTES.. if is_lines => each_line(BufReader::new(file), "line", sink),
        _ => read_rows(path, schema)?.pour_into(sink),
    };
    read.with_context(named)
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
