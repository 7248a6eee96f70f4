//! Finds a record's fields under the names in common use, and reads their values.

use super::Renaming;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

/// A name without its letter case, spaces and punctuation.
pub(super) fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A few names, cut short and escaped, for a message.
pub(super) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.take(40).map(|name| format!("{name:.40}").escape_debug().to_string()).collect::<Vec<_>>().join(", ")
}

/// The value under a key, however the key is spelt.
pub(super) fn get<'a>(record: &'a Value, name: &str) -> Result<Option<&'a Value>> {
    let wanted = plain(name);
    let mut found = record.as_object().into_iter().flatten().filter(|(key, _)| plain(key) == wanted);
    let first = found.next();
    ensure!(found.next().is_none(), "`{name}` is given twice");
    Ok(first.map(|(_, value)| value))
}

/// A column's name may also be a path into nested objects, in which `*` is an object's only entry.
fn follow<'a>(record: &'a Value, column: &str) -> Result<Option<&'a Value>> {
    if column == "*" {
        return Ok(record.as_object().filter(|map| map.len() == 1).and_then(|map| map.values().next()));
    }
    let flat = if column.ends_with(".*") { None } else { get(record, column)? };
    match column.split_once('.') {
        Some((outer, inner)) if flat.is_none() => get(record, outer)?.map_or(Ok(None), |nested| follow(nested, inner)),
        _ => Ok(flat),
    }
}

/// Of a chat, what the user says last.
fn users_words(chat: &[Value]) -> Option<&str> {
    let content = &chat.iter().rfind(|message| message["role"] == "user")?["content"];
    content.as_str().or_else(|| content.as_array().filter(|parts| parts.len() == 1)?[0]["text"].as_str())
}

/// As opposed to a title or a tag.
fn is_sentence(value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default().trim();
    let words = text.split_whitespace().count();
    words >= 5 || words > 1 && text.ends_with(['?', '.', '$'])
}

struct Field {
    name: &'static str,
    /// The likeliest first. Those of a renamed field are its parts.
    columns: Vec<String>,
    renamed: bool,
}

pub(super) struct Schema {
    fields: Vec<Field>,
    /// Keys of records that hold their fields further down.
    nests: &'static [&'static str],
    number_fields: &'static [&'static str],
}

impl Schema {
    pub fn new(
        fields: &[(&'static str, &[&str])],
        nests: &'static [&'static str],
        renamings: &[Renaming],
    ) -> Result<Self> {
        let field = |&(name, others): &(&'static str, &[&str])| Field {
            name,
            columns: [name].iter().chain(others).map(ToString::to_string).collect(),
            renamed: false,
        };
        let mut schema = Self { fields: fields.iter().map(field).collect(), nests, number_fields: &[] };
        for Renaming { field, columns } in renamings {
            let Some(known) = schema.fields.iter_mut().find(|known| plain(known.name) == plain(field)) else {
                bail!("the field `{field}` is not one of {}", listed(fields.iter().map(|(name, _)| *name)));
            };
            ensure!(
                columns.len() == 1 || ["question", "title", "description"].contains(&known.name),
                "only a text can be joined from several columns, and `{field}` is none"
            );
            known.columns = columns.clone();
            known.renamed = true;
        }
        Ok(schema)
    }

    pub fn with_numbers(self, number_fields: &'static [&'static str]) -> Self {
        Self { number_fields, ..self }
    }

    fn field_of(&self, key: &str) -> Option<&Field> {
        let key = plain(key);
        self.fields.iter().find(|field| field.columns.iter().any(|column| plain(column) == key))
    }

    pub fn knows(&self, key: &str) -> bool {
        self.field_of(key).is_some() || self.nests.iter().any(|nest| plain(nest) == plain(key))
    }

    pub fn holds_numbers(&self, key: &str) -> bool {
        self.field_of(key).is_some_and(|field| self.number_fields.contains(&field.name))
    }

    fn field(&self, name: &str) -> Result<&Field> {
        self.fields.iter().find(|field| field.name == name).with_context(|| format!("`{name}` is not a field"))
    }

    pub fn is_renamed(&self, name: &str) -> bool {
        self.field(name).is_ok_and(|field| field.renamed)
    }

    pub fn find<'a>(&self, record: &'a Value, name: &str) -> Result<Option<&'a Value>> {
        let found = self.field(name)?.columns.iter().filter_map(|column| follow(record, column).transpose());
        let found = found.collect::<Result<Vec<_>>>()?;
        // A `problem` beside a longer text may be only its tag, and a longer `prompt` another system's wrapping.
        if name == "question" && get(record, name)?.is_none() {
            let longest = found.iter().max_by_key(|value| value.to_string().len());
            return Ok(found.iter().find(|value| is_sentence(value)).or(longest).copied());
        }
        Ok(found.iter().find(|value| !value.is_null()).or(found.first()).copied())
    }

    pub fn required<'a>(&self, record: &'a Value, name: &str) -> Result<&'a Value> {
        let columns = &self.field(name)?.columns;
        self.find(record, name)?.ok_or_else(|| missing(record, name, columns))
    }

    pub fn text(&self, record: &Value, name: &str) -> Result<String> {
        let field = self.field(name)?;
        if field.renamed && field.columns.len() > 1 {
            return joined(record, field);
        }
        let text = match self.required(record, name)? {
            Value::Array(lines) if name == "description" && lines.iter().all(Value::is_string) => Some(lines_of(lines)),
            Value::Array(chat) => users_words(chat).map(tidy),
            Value::Object(_) | Value::Bool(_) => None,
            other => Some(as_text(other)),
        };
        text.with_context(|| format!("its {name} is not text"))
    }
}

fn missing(record: &Value, name: &str, columns: &[String]) -> anyhow::Error {
    let found = listed(record.as_object().into_iter().flatten().map(|(key, _)| key.as_str()));
    anyhow!(
        "there is no `{name}` column (looked for {}). The columns found are: {found}. Name one with --columns {name}=COLUMN",
        columns.join(", ")
    )
}

fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => tidy(text),
        Value::Array(items) => users_words(items).map_or_else(|| lines_of(items), tidy),
        other => other.to_string(),
    }
}

fn lines_of(items: &[Value]) -> String {
    let lines: Vec<String> =
        items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), String::from)).collect();
    tidy(&lines.join("\n"))
}

fn joined(record: &Value, field: &Field) -> Result<String> {
    let mut parts = Vec::new();
    for column in &field.columns {
        let part = follow(record, column)?.ok_or_else(|| missing(record, field.name, std::slice::from_ref(column)))?;
        parts.push(as_text(part));
    }
    parts.retain(|part| !part.is_empty());
    Ok(parts.join("\n"))
}

pub(super) fn tidy(text: &str) -> String {
    text.trim().replace("\r\n", "\n")
}
