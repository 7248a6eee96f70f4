//! A call as Qwen3.5 writes it. Strings have no quotes there, so only the tool's schema tells "7" from 7.

use super::{ToolCall, python_syntax};
use serde_json::{Value, json};

patterns! {
    FUNCTION = r"(?s)^\s*<function=([^>\s]+)>(.*)</function>\s*$";
    /// The line ends next to the tags are no part of the value.
    PARAMETER = r"(?s)^\s*<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>";
}

/// Whether the schema takes values of this type, alone or among others.
fn allows(schema: &Value, name: &str) -> bool {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    let is_own = schema["type"] == name || listed("type").any(|own| own == name);
    is_own || listed("anyOf").any(|choice| allows(choice, name)) || (name == "null" && schema["nullable"] == true)
}

fn type_names(json: &str) -> &'static [&'static str] {
    match json.chars().next() {
        Some('{') => &["object"],
        Some('[') => &["array"],
        Some('t' | 'f') => &["boolean"],
        Some('n') => &["null"],
        // The quotes are then a part of the string.
        Some('"') => &[],
        _ if json.contains(['.', 'e', 'E']) => &["number"],
        _ => &["integer", "number"],
    }
}

/// As JSON. Where a string would do, it is one unless it reads as another of the schema's types.
fn typed(text: &str, schema: &Value) -> String {
    let suits = |json: &String| !allows(schema, "string") || type_names(json).iter().any(|name| allows(schema, name));
    python_syntax::value(text).filter(suits).unwrap_or_else(|| json!(text).to_string())
}

pub(super) fn call(block: &str, schemas: &str) -> Option<ToolCall> {
    let function = FUNCTION.captures(block)?;
    let name = &function[1];
    let tools: Vec<Value> = serde_json::from_str(schemas).ok()?;
    let tool = tools.iter().find(|tool| tool["function"]["name"] == name).unwrap_or(&Value::Null);

    let mut rest = &function[2];
    let mut arguments = Vec::new();
    while !rest.trim().is_empty() {
        let parameter = PARAMETER.captures(rest)?;
        let schema = &tool["function"]["parameters"]["properties"][&parameter[1]];
        arguments.push(format!("{}: {}", json!(parameter[1]), typed(&parameter[2], schema)));
        rest = &rest[parameter[0].len()..];
    }
    ToolCall::new(name, &format!("{{{}}}", arguments.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_decides_what_is_a_string() {
        let properties = json!({"zip": {"type": "string"}, "code": {"type": "string"}, "n": {"type": "integer"},
            "flag": {"type": "boolean"}, "note": {"type": "string", "nullable": true}, "list": {"type": "array"}});
        let schemas = json!([{"function": {"name": "f", "parameters": {"properties": properties}}}]).to_string();
        let given = [
            ("zip", "123"),
            ("code", " a\n  b\n"),
            ("n", "7"),
            ("flag", "True"),
            ("note", "None"),
            ("list", "[1, \"a\"]"),
            ("more", "x y"),
        ];
        let parameters: String =
            given.map(|(name, text)| format!("<parameter={name}>\n{text}\n</parameter>\n")).concat();
        let found = call(&format!("\n<function=f>\n{parameters}</function>\n"), &schemas).unwrap();
        let expected = json!({"zip": "123", "code": " a\n  b\n", "n": 7, "flag": true, "note": null, "list": [1, "a"], "more": "x y"});
        assert_eq!(serde_json::from_str::<Value>(&found.arguments).unwrap(), expected);
        let optional = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
        let mixed = json!({"type": ["string", "integer"]});
        for (text, schema, expected) in [
            ("94110", &optional, r#""94110""#),
            ("null", &optional, "null"),
            ("7", &mixed, "7"),
            ("0.5", &mixed, r#""0.5""#),
        ] {
            assert_eq!(typed(text, schema), expected);
        }
        assert_eq!(call("<function=f><parameter=n>7</function>", &schemas), None);
    }
}
