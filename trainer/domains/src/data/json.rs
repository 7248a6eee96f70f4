//! JSON lines, arrays of records, and maps of records.

use super::{
    file::{MAX_TITLE_LINES, Rows},
    schema::plain,
};
use anyhow::{Context, Result};
use serde_json::{Deserializer, Value};

patterns! {
    STRING_OR_NAN = r#""(?:[^"\\]|\\.)*"|NaN"#;
}

/// Keys under which a file's one object may hold its records.
const WRAPPERS: [&str; 7] = ["data", "records", "rows", "problems", "questions", "listings", "examples"];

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

/// `is_field` tells a record's keys from those of a map of records.
pub(super) fn rows(text: &str, is_field: impl Fn(&str) -> bool) -> Result<Rows> {
    // The title's line ends stay, so that errors count lines as an editor does.
    let (title, body) = text.split_at(start(text).unwrap_or(0));
    let mut text = "\n".repeat(title.lines().count()) + body;
    // Python writes a missing number as NaN.
    if text.contains("NaN") {
        text = STRING_OR_NAN
            .replace_all(&text, |found: &regex::Captures| {
                if &found[0] == "NaN" { "null" } else { &found[0] }.to_string()
            })
            .into();
    }
    let (mut values, mut rows) = (Deserializer::from_str(&text).into_iter::<Value>(), Rows::default());
    let (mut line, mut counted) = (1, 0);
    loop {
        let begins = text.len() - text[values.byte_offset()..].trim_start().len();
        let Some(value) = values.next() else { return Ok(rows) };
        line += text[counted..begins].matches('\n').count();
        let is_whole_file = counted == 0 && text[values.byte_offset()..].trim_start().is_empty();
        counted = begins;
        let mut value = value.with_context(|| format!("what begins on line {line} is not JSON"))?;
        if is_whole_file
            && let Some((_, records)) = (value.as_object_mut().into_iter().flatten())
                .find(|(key, value)| WRAPPERS.contains(&&*plain(key)) && value[0].is_object())
        {
            value = records.take();
        }
        let mut add = |place: String, value: Value| match value {
            Value::Object(map)
                if !map.is_empty() && map.iter().all(|(key, item)| item.is_object() && !is_field(key)) =>
            {
                map.into_iter().try_for_each(|(key, item)| rows.push(format!("{place}, under {key:?}"), item))
            }
            record => rows.push(place, record),
        };
        match value {
            Value::Array(items) => (items.into_iter().zip(1..))
                .try_for_each(|(item, index)| add(format!("record {index} of the array on line {line}"), item))?,
            value => add(format!("line {line}"), value)?,
        }
    }
}
