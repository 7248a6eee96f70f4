//! Finds the calls in a reply, in the form of any supported family.

use serde::Serialize;
use serde_json::{Map, Value};

patterns! {
    /// Qwen's and SmolLM3's, and ours for a template without tools.
    TAGGED = r"(?s)<tool_call>(.*?)</tool_call>";
}

const MISTRAL: &str = "[TOOL_CALLS]";
const LLAMA: &str = "<|python_tag|>";
/// In one reply. Further ones stay text.
const MAX_CALLS: usize = 16;

#[derive(Debug, PartialEq, Serialize)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Map<String, Value>,
}

fn call_of(value: &Value) -> Option<ToolCall> {
    let arguments = match value.get("arguments").or(value.get("parameters"))? {
        Value::String(json) => serde_json::from_str(json).ok()?,
        object => object.as_object()?.clone(),
    };
    Some(ToolCall { name: value["name"].as_str()?.into(), arguments })
}

fn parsed(json: &str) -> Option<Value> {
    serde_json::from_str(json).ok()
}

fn tagged(reply: &str) -> (String, Vec<ToolCall>) {
    let mut calls = Vec::new();
    let words = TAGGED.replacen(reply, MAX_CALLS, |found: &regex::Captures| {
        let call = parsed(&found[1]).as_ref().and_then(call_of);
        let left = if call.is_some() { String::new() } else { found[0].into() };
        calls.extend(call);
        left
    });
    (words.trim().into(), calls)
}

/// A list after a control token.
fn of_mistral(reply: &str) -> Option<(String, Vec<ToolCall>)> {
    let (words, list) = reply.split_once(MISTRAL)?;
    let calls: Vec<_> = parsed(list)?.as_array()?.iter().take(MAX_CALLS).map(call_of).collect::<Option<_>>()?;
    (!calls.is_empty()).then(|| (words.trim().into(), calls))
}

/// One object, which is the whole reply.
fn of_llama(reply: &str) -> Option<(String, Vec<ToolCall>)> {
    let call = call_of(&parsed(reply.trim().trim_start_matches(LLAMA))?)?;
    Some((String::new(), vec![call]))
}

/// The reply's other words, and its calls. A malformed call stays text.
pub fn split(reply: &str) -> (String, Vec<ToolCall>) {
    of_mistral(reply).or_else(|| of_llama(reply)).unwrap_or_else(|| tagged(reply))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_familys_calls_are_found_and_malformed_ones_stay_text() {
        let add = r#"{"name": "add", "arguments": {"a": 1}}"#;
        for (reply, words, count) in [
            (format!("Let me see.\n<tool_call>\n{add}\n</tool_call>\n<tool_call>{add}</tool_call>"), "Let me see.", 2),
            (format!("[TOOL_CALLS] [{add}, {add}]"), "", 2),
            (r#"<|python_tag|>{"name": "add", "parameters": {"a": 1}}"#.into(), "", 1),
            (r#"<tool_call>{"name": "add", "arguments": "{\"a\": 1}"}</tool_call>"#.into(), "", 1),
            ("<tool_call>{add}</tool_call>".into(), "<tool_call>{add}</tool_call>", 0),
            (r#"{"name": "Ann", "age": 3}"#.into(), r#"{"name": "Ann", "age": 3}"#, 0),
            ("[TOOL_CALLS] [".into(), "[TOOL_CALLS] [", 0),
        ] {
            let (found_words, calls) = split(&reply);
            assert_eq!((&*found_words, calls.len()), (words, count), "{reply}");
            assert!(calls.iter().all(|call| call.name == "add" && call.arguments["a"] == 1));
        }
    }
}
