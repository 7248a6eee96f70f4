//! A call as Qwen3.5 writes it. Strings have no quotes there, so only the tool's schema tells "7" from 7.

use super::{ToolCall, python_syntax};
use serde_json::{Value, json};

patterns! {
    FUNCTION = r"(?s)^\s*<function=([^>\s]+)>(.*)</function>\s*$";
    /// The line ends next to the tags are no part of the value.
    PARAMETER = r"(?s)^\s*<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>";
}

/// As JSON.
fn typed(text: &str, schema: &Value) -> String {
    let may_be_null = schema["nullable"] == true;
    let is_string = schema["type"] == "string" && !(may_be_null && ["None", "null"].contains(&text));
    let literal = if is_string { None } else { python_syntax::value(text) };
    literal.unwrap_or_else(|| json!(text).to_string())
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
        assert_eq!(call("<function=f><parameter=n>7</function>", &schemas), None);
    }
}
