//! Calls and values in Python's syntax, as OLMo 3 writes them. JSON's values are taken too.

use super::{MAX_CALLS, ToolCall};
use regex::Captures;
use serde_json::value::RawValue;

patterns! {
    /// Its arguments may hold strings and flat tuples.
    CALL = r#"(?s)^\s*([\w.-]+)\(((?:""".*?"""|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\([^()]*\)|[^"'()])*)\)[\s,;]*"#;
    /// What JSON writes otherwise: a string, a keyword with its `=`, a constant, a bracket, or a comma before one.
    NOT_JSON = r#"(?sx) """(.*?)""" | "((?:[^"\\]|\\.)*)" | '((?:[^'\\]|\\.)*)' | (\w+)\s*=
        | \b(?:True|False|None)\b | [()] | ,\s*[)\]}]"#;
    IN_A_STRING = r#"(?s)\\.|["\n\t]"#;
}

fn as_json_string(inner: &str) -> String {
    let escaped = IN_A_STRING.replace_all(inner, |found: &Captures| match &found[0] {
        "\\'" => "'".into(),
        "\"" => "\\\"".into(),
        "\n" => "\\n".into(),
        "\t" => "\\t".into(),
        escape if escape.ends_with(['"', '\\', '/', 'b', 'f', 'n', 'r', 't', 'u']) => escape.into(),
        // Python keeps the backslash of an escape that it does not know, as in a regular expression.
        other => format!("\\{other}"),
    });
    format!("\"{escaped}\"")
}

/// It may not be valid JSON, if `python` held more than values.
fn translated(python: &str) -> String {
    let in_json = |found: &Captures| {
        let string = (1..=3).find_map(|group| found.get(group));
        match (string, found.get(4), found[0].trim_start_matches(',').trim_start()) {
            (Some(inner), ..) => as_json_string(inner.as_str()),
            (_, Some(keyword), _) => format!("\"{}\": ", keyword.as_str()),
            (.., "(") => "[".into(),
            (.., ")") => "]".into(),
            (.., "None") => "null".into(),
            (.., other) => other.to_lowercase(),
        }
    };
    NOT_JSON.replace_all(python, in_json).into()
}

/// As JSON.
pub(super) fn value(python: &str) -> Option<String> {
    let json = translated(python.trim());
    serde_json::from_str::<&RawValue>(&json).is_ok().then_some(json)
}

/// `None` unless all of `text` is calls with keyword arguments.
pub(super) fn calls(mut text: &str) -> Option<Vec<ToolCall>> {
    let mut calls = Vec::new();
    while !text.trim().is_empty() && calls.len() < MAX_CALLS {
        let found = CALL.captures(text)?;
        calls.push(ToolCall::new(&found[1], &translated(&format!("{{{}}}", &found[2])))?);
        text = &text[found[0].len()..];
    }
    Some(calls)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn pythons_values_and_jsons_are_read_and_nothing_within_a_string_changes() {
        let written = r#"a.b(x='it\'s "True" (a=1)', y=(1, None), z={"k": [true, False]}, w="\d\n", v=-1e3,) c()"#;
        let calls = super::calls(written).unwrap();
        let expected =
            json!({"x": "it's \"True\" (a=1)", "y": [1, null], "z": {"k": [true, false]}, "w": "\\d\n", "v": -1e3});
        assert_eq!(serde_json::from_str::<Value>(&calls[0].arguments).unwrap(), expected);
        assert_eq!([&calls[0].name, &calls[1].name, &calls[1].arguments], ["a.b", "c", "{}"]);
        let loose = super::calls("f(x=(1,), y=[2,], z=\"\"\"a \"b\"\n)\"\"\");").unwrap();
        assert_eq!(loose[0].arguments, r#"{"x": [1], "y": [2], "z": "a \"b\"\n)"}"#);
        for malformed in ["f(x=1 + 1)", "f(x=y)", "f(x='a)", "f(x=1) and so on", "f(x=g(y=1))"] {
            assert_eq!(super::calls(malformed), None, "{malformed}");
        }
    }
}
