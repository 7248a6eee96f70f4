//! Reads users' text files and JSON lines.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::{fs::File, io::Read, path::Path};

const MAX_FILE_MIB: u64 = 256;

/// UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_MIB << 20, "{} is past the limit of {MAX_FILE_MIB} MiB", path.display());
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8; save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// Parses each record of a file of JSON lines, or of one JSON array. Keys reach `parse` trimmed and in lower case.
pub fn read_records<T>(path: &Path, parse: impl Fn(Value) -> Result<T>) -> Result<Vec<T>> {
    let (text, mut records) = (read_text(path)?, Vec::new());
    for value in serde_json::Deserializer::from_str(&text).into_iter() {
        let value = value.with_context(|| format!("{} is not JSON lines", path.display()))?;
        for record in if let Value::Array(all) = value { all } else { vec![value] } {
            let parsed = plain_keys(record).and_then(&parse);
            records.push(parsed.with_context(|| format!("{}, record {}", path.display(), records.len() + 1))?);
        }
    }
    ensure!(!records.is_empty(), "{} has no records", path.display());
    Ok(records)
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
