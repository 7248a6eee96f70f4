//! Reads a duel's TOML. A whole TOML error quotes its line, which could hold a key, so only its message is shown.

use anyhow::{Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};
use std::path::Path;
use stretch_domains::data::read_text;
use toml::Table;

fn line_of(error: &toml::de::Error, text: &str) -> usize {
    let start = error.span().map_or(0, |span| span.start);
    let before = text.get(..start).unwrap_or_default();
    before.split('\n').count()
}

pub fn from_file<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text(path)?;
    toml::from_str(&text)
        .map_err(|error| anyhow!("{}, line {}: {}", path.display(), line_of(&error, &text), error.message()))
}

pub fn from_table<T: DeserializeOwned>(table: Table) -> Result<T> {
    table.try_into().map_err(|error| anyhow!("{}", error.message()))
}

pub fn laid_over<T: Serialize + DeserializeOwned>(base: &T, changes: Table) -> Result<T> {
    let mut table = Table::try_from(base)?;
    table.extend(changes);
    from_table(table)
}
