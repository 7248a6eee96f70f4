//! JSON lines, arrays and maps of records, and pandas' tables. Only one record at a time is ever parsed.

use super::{
    rows::{MAX_RECORDS, MAX_TITLE_LINES, Rows},
    schema::plain,
};
use anyhow::{Context, Result, ensure};
use regex::Captures;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, json, value::RawValue};
use std::{borrow::Cow, collections::HashMap, fmt};

patterns! {
    STRING_OR_NAN = r#""(?:[^"\\]|\\.)*"|NaN"#;
}

/// Keys under which a file's one object may hold its records.
const WRAPPERS: [&str; 7] = ["data", "records", "rows", "problems", "questions", "listings", "examples"];

/// An object's members, or an array's with empty keys.
type Members<'a> = Vec<(String, &'a RawValue)>;

/// Stops one past the limit on records.
struct FirstMembers;

impl<'a> Visitor<'a> for FirstMembers {
    type Value = Members<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Members<'a>, A::Error> {
        limited(|| Ok(items.next_element()?.map(|item| (String::new(), item))))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<Members<'a>, A::Error> {
        limited(|| entries.next_entry())
    }
}

fn limited<T, E: de::Error>(mut next: impl FnMut() -> Result<Option<T>, E>) -> Result<Vec<T>, E> {
    let all: Vec<T> = std::iter::from_fn(|| next().transpose()).take(MAX_RECORDS + 1).collect::<Result<_, _>>()?;
    if all.len() > MAX_RECORDS {
        Err(E::custom(format!("it is past the limit of {MAX_RECORDS} records")))
    } else {
        Ok(all)
    }
}

fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

fn is_array(value: &RawValue) -> bool {
    value.get().starts_with('[')
}

/// None, if it is neither an array nor an object.
pub(super) fn members(value: &RawValue) -> Result<Members<'_>> {
    if !is_array(value) && !is_object(value) {
        return Ok(Vec::new());
    }
    Ok(de::Deserializer::deserialize_any(value, FirstMembers)?)
}

/// The offset at which the JSON begins, below any title. What looks like part of a record is no title.
pub(super) fn start(text: &str) -> Option<usize> {
    let (mut offset, mut titles) = (0, 0);
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with(['{', '[']) {
            return Some(offset);
        }
        titles += usize::from(!line.trim().is_empty());
        if titles > MAX_TITLE_LINES || line.contains("\":") {
            break;
        }
        offset += line.len();
    }
    None
}

/// Python writes a missing number as NaN.
pub(super) fn without_nan(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") {
        return text.into();
    }
    STRING_OR_NAN.replace_all(text, |found: &Captures| if &found[0] == "NaN" { "null" } else { &found[0] }.to_string())
}

pub(super) fn record<'a>(fields: impl Iterator<Item = (&'a String, &'a RawValue)>) -> String {
    let fields: Vec<String> = fields.map(|(name, value)| format!("{}:{value}", json!(name))).collect();
    format!("{{{}}}", fields.join(","))
}

/// pandas' default: `{COLUMN: {ROW: value}}`.
fn rows_of_columns(file: &Members, is_field: impl Fn(&str) -> bool) -> Result<Option<Rows>> {
    if !file.iter().all(|(_, column)| is_object(column)) || !file.iter().any(|(name, _)| is_field(name)) {
        return Ok(None);
    }
    let indices: Vec<String> = members(file[0].1)?.into_iter().map(|(index, _)| index).collect();
    if indices.is_empty() || indices.iter().any(|index| index.parse::<i64>().is_err()) {
        return Ok(None);
    }
    let mut columns = Vec::new();
    for (name, column) in file {
        let cells: HashMap<_, _> = members(column)?.into_iter().collect();
        ensure!(cells.len() == indices.len(), "its columns differ in length");
        columns.push((name, cells));
    }
    let mut rows = Rows::default();
    for index in indices {
        let cells = columns.iter().filter_map(|(name, cells)| Some((*name, *cells.get(&index)?)));
        rows.push(format!("row {index}"), record(cells))?;
    }
    Ok(Some(rows))
}

/// pandas' "split": `{"columns": [NAME], "data": [[value]]}`.
fn rows_under_names(file: &Members) -> Result<Option<Rows>> {
    let part = |name: &str| file.iter().find(|(key, _)| key == name).map(|(_, part)| *part);
    let names = part("columns").and_then(|names| serde_json::from_str::<Vec<String>>(names.get()).ok());
    let Some((names, data)) = names.zip(part("data")) else { return Ok(None) };
    let mut rows = Rows::default();
    for ((_, row), number) in members(data)?.into_iter().zip(1..) {
        if !is_array(row) {
            return Ok(None);
        }
        let cells = members(row)?.into_iter().map(|(_, cell)| cell);
        rows.push(format!("row {number}"), record(names.iter().zip(cells)))?;
    }
    Ok(Some(rows))
}

fn wrapped_records<'a>(file: &Members<'a>) -> Option<&'a RawValue> {
    let holds_records =
        |value: &RawValue| value.get().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
    let wrapper = file.iter().find(|(key, value)| WRAPPERS.contains(&&*plain(key)) && holds_records(value));
    wrapper.map(|(_, records)| *records)
}

/// A record, or a map of records.
fn add(rows: &mut Rows, place: String, value: &RawValue, is_field: impl Fn(&str) -> bool) -> Result<()> {
    let map = if is_object(value) { members(value)? } else { Vec::new() };
    if map.is_empty() || map.iter().any(|(key, item)| !is_object(item) || is_field(key)) {
        return rows.push(place, value);
    }
    map.into_iter().try_for_each(|(key, item)| rows.push(format!("{place}, under {key:?}"), item))
}

/// `is_field` tells a record's keys from those of a map of records.
pub(super) fn rows(text: &str, is_field: impl Fn(&str) -> bool) -> Result<Rows> {
    // The title's line ends stay, so that errors count lines as an editor does.
    let (title, body) = text.split_at(start(text).unwrap_or(0));
    let text = "\n".repeat(title.lines().count()) + &without_nan(body);
    let mut values = Deserializer::from_str(&text).into_iter::<&RawValue>();
    let mut rows = Rows::default();
    let (mut line, mut counted) = (1, 0);
    loop {
        let begins = text.len() - text[values.byte_offset()..].trim_start().len();
        let Some(value) = values.next() else { return Ok(rows) };
        line += text[counted..begins].matches('\n').count();
        counted = begins;
        let mut value = value.with_context(|| format!("what begins on line {line} is not JSON"))?;
        if is_object(value) && value.get().len() == text.trim().len() {
            let file = members(value)?;
            if let Some(table) = rows_of_columns(&file, &is_field)?.or(rows_under_names(&file)?) {
                return Ok(table);
            }
            value = wrapped_records(&file).unwrap_or(value);
        }
        if !is_array(value) {
            add(&mut rows, format!("line {line}"), value, &is_field)?;
            continue;
        }
        for ((_, item), number) in members(value)?.into_iter().zip(1..) {
            add(&mut rows, format!("record {number} of the array on line {line}"), item, &is_field)?;
        }
    }
}
