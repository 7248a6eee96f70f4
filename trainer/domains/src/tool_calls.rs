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

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Map<String, Value>,
}

/// A reply that calls tools.
#[derive(Clone, Debug, PartialEq)]
pub struct Calls {
    /// What it says besides.
    pub words: String,
    pub calls: Vec<ToolCall>,
}

impl Calls {
    /// `None` if the reply has no call. A malformed call stays text.
    pub(crate) fn find(reply: &str) -> Option<Self> {
        of_mistral(reply).or_else(|| of_llama(reply)).or_else(|| tagged(reply))
    }

    fn if_any(words: &str, calls: Vec<ToolCall>) -> Option<Self> {
        (!calls.is_empty()).then(|| Self { words: words.trim().into(), calls })
    }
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

fn tagged(reply: &str) -> Option<Calls> {
    let mut calls = Vec::new();
    let words = TAGGED.replacen(reply, MAX_CALLS, |found: &regex::Captures| {
        let call = parsed(&found[1]).as_ref().and_then(call_of);
        let left = if call.is_some() { String::new() } else { found[0].into() };
        calls.extend(call);
        left
    });
    Calls::if_any(&words, calls)
}

/// A list after a control token.
fn of_mistral(reply: &str) -> Option<Calls> {
    let (words, list) = reply.split_once(MISTRAL)?;
    let calls: Vec<_> = parsed(list)?.as_array()?.iter().take(MAX_CALLS).map(call_of).collect::<Option<_>>()?;
    Calls::if_any(words, calls)
}

/// One object, which is the whole reply.
fn of_llama(reply: &str) -> Option<Calls> {
    let call = call_of(&parsed(reply.trim().trim_start_matches(LLAMA))?)?;
    Calls::if_any("", vec![call])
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
            let (found_words, calls) =
                Calls::find(&reply).map_or((reply.clone(), vec![]), |found| (found.words, found.calls));
            assert_eq!((&*found_words, calls.len()), (words, count), "{reply}");
            assert!(calls.iter().all(|call| call.name == "add" && call.arguments["a"] == 1));
        }
    }
}
