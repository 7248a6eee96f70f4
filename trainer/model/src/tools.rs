//! Tools in a chat template: their schemas as transformers writes them, and words for a template that knows of none.

use minijinja::{Error, ErrorKind, Value, value::Kwargs};
use serde::Serialize;
use serde_json::{
    Serializer,
    ser::{Formatter, PrettyFormatter},
};
use std::io::{self, Write};

/// Mistral's templates want nine characters to tie a result to its call.
pub(crate) const CALL_ID: &str = "call00000";

/// One line, with a space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        out.write_all(if is_first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.begin_array_value(out, is_first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}

fn written(value: &impl Serialize, formatter: impl Formatter) -> serde_json::Result<String> {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The filter as transformers defines it: Python's `json.dumps`, with nothing escaped for HTML.
pub(crate) fn tojson(value: Value, options: Kwargs) -> Result<String, Error> {
    let text = match options.get::<Option<usize>>("indent")? {
        Some(indent) => written(&value, PrettyFormatter::with_indent(&vec![b' '; indent.min(64)])),
        None => written(&value, Spaced),
    };
    text.map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

fn python_repr(value: &serde_json::Value) -> String {
    use serde_json::Value::{Array, Bool, Null, Number, Object, String};
    let quoted = |text: &str| {
        let quote = if text.contains('\'') && !text.contains('"') { "\"" } else { "'" };
        let escaped = text.replace('\\', "\\\\").replace('\n', "\\n").replace('\t', "\\t");
        format!("{quote}{}{quote}", escaped.replace(quote, &format!("\\{quote}")))
    };
    match value {
        Null => "None".into(),
        Bool(true) => "True".into(),
        Bool(false) => "False".into(),
        Number(number) => number.to_string(),
        String(text) => quoted(text),
        Array(items) => format!("[{}]", items.iter().map(python_repr).collect::<Vec<_>>().join(", ")),
        Object(fields) => {
            let entries = fields.iter().map(|(key, field)| format!("{}: {}", quoted(key), python_repr(field)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
    }
}

/// The filter as Python's `str`. SmolLM3's template writes each schema with it.
pub(crate) fn string(value: Value) -> String {
    match serde_json::to_value(&value) {
        Ok(json) if json.is_object() || json.is_array() => python_repr(&json),
        _ => value.to_string(),
    }
}

/// Goes before a template that knows of no tools, and puts their schemas into the system message.
pub(crate) const DESCRIBE_TOOLS: &str = r#"{%- if tools %}
{%- set offer = namespace(text='You may call these tools:\n') %}
{%- for tool in tools %}{%- set offer.text = offer.text ~ (tool.function | tojson) ~ '\n' %}{%- endfor %}
{%- set offer.text = offer.text ~ 'To call one, write <tool_call>{"name": NAME, "arguments": {...}}</tool_call>' %}
{%- if messages[0].role == 'system' %}
{%- set messages = [{'role': 'system', 'content': messages[0].content ~ '\n\n' ~ offer.text}] + messages[1:] %}
{%- else %}
{%- set messages = [{'role': 'system', 'content': offer.text}] + messages %}
{%- endif %}
{%- endif %}
"#;
