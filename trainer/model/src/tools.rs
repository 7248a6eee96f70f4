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

/// Goes before a template that takes the schemas as text, under `tools` in the system message. Phi-4-mini's does.
pub(crate) const TOOLS_IN_SYSTEM_MESSAGE: &str = r#"{%- if tools %}
{%- set has_own_system = messages[0].role == 'system' %}
{%- set opening = {'role': 'system', 'content': messages[0].content if has_own_system else 'You may call these tools.',
    'tools': tools | map(attribute='function') | list | tojson} %}
{%- set messages = [opening] + (messages[1:] if has_own_system else messages) %}
{%- endif %}
"#;

/// Goes before a template that takes the schemas as text, under `functions` in the system message. OLMo 3 Think's does.
pub(crate) const FUNCTIONS_IN_SYSTEM_MESSAGE: &str = r#"{%- if tools %}
{%- set has_own_system = messages[0].role == 'system' %}
{%- set offer = 'You may call these functions. To call one, write <function_calls>NAME(ARGUMENT=VALUE)</function_calls>' %}
{%- set opening = {'role': 'system', 'content': messages[0].content ~ '\n\n' ~ offer if has_own_system else offer,
    'functions': tools | tojson} %}
{%- set messages = [opening] + (messages[1:] if has_own_system else messages) %}
{%- endif %}
"#;

/// Goes before a template that has the role `environment` for a tool's message. OLMo 3 Think's does.
pub(crate) const RESULTS_FROM_ENVIRONMENT: &str = r#"{%- set renamed = namespace(messages=[]) %}
{%- for message in messages %}
{%- set told = {'role': 'environment', 'content': message.content} if message.role == 'tool' else message %}
{%- set renamed.messages = (renamed.messages + [told]) | list %}
{%- endfor %}
{%- set messages = renamed.messages %}
"#;

/// Goes before a template that refuses or drops a tool's message. The results of one reply's calls become one user's message.
pub(crate) const RESULTS_FROM_USER: &str = r#"{%- if messages | selectattr('role', 'equalto', 'tool') | list %}
{%- set retold = namespace(messages=[], results='') %}
{%- for message in messages %}
{%- if message.role == 'tool' %}
{%- set retold.results = retold.results ~ '<tool_response>\n' ~ message.content ~ '\n</tool_response>\n' %}
{%- if loop.last or loop.nextitem.role != 'tool' %}
{%- set retold.messages = (retold.messages + [{'role': 'user', 'content': retold.results | trim}]) | list %}
{%- set retold.results = '' %}
{%- endif %}
{%- else %}
{%- set retold.messages = (retold.messages + [message]) | list %}
{%- endif %}
{%- endfor %}
{%- set messages = retold.messages %}
{%- endif %}
"#;
