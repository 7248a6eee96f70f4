//! Finds the calls in a reply, in the form of any supported family.

mod python_syntax;
mod xml;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, value::RawValue};

patterns! {
    /// Qwen's and SmolLM3's, and ours for a template without tools.
    TAGGED = r"(?s)<tool_call>(.*?)</tool_call>";
    /// Phi-4-mini may start with the word in place of the control token.
    OF_PHI = r"(?s)(?:<\|tool_call\|>|^\s*functools)(.*?)(?:<\|/tool_call\|>|$)";
    OF_OLMO = r"(?s)<function_calls>(.*?)</function_calls>";
    /// Of Mistral's newer models, after the control token.
    NAME_AND_ARGUMENTS = r"(?s)^\s*([\w.-]+)\s*(?:\[CALL_ID\][^\[]*)?\[ARGS\](.*)$";
}

const MISTRAL: &str = "[TOOL_CALLS]";
const LLAMA: &str = "<|python_tag|>";
/// In one reply. Further ones stay text.
const MAX_CALLS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToolCall {
    pub name: String,
    /// A JSON object, as text, so that an integer of any size stays exact.
    pub arguments: String,
}

/// A reply that calls tools.
#[derive(Clone, Debug, PartialEq)]
pub struct Calls {
    /// What it says besides.
    pub words: String,
    pub calls: Vec<ToolCall>,
}

impl Calls {
    /// `None` if the reply has no call. A malformed call stays text. `schemas` is the JSON list of the tools.
    pub(crate) fn find(reply: &str, schemas: &str) -> Option<Self> {
        let in_json_or_xml = |block: &str| Some(vec![one_in_json(block).or_else(|| xml::call(block, schemas))?]);
        of_mistral(reply)
            .or_else(|| of_llama(reply))
            .or_else(|| in_blocks(reply, &TAGGED, in_json_or_xml))
            .or_else(|| {
                in_blocks(reply, &OF_PHI, |block| list_in_json(block).or_else(|| list_in_json(&format!("[{block}]"))))
            })
            .or_else(|| in_blocks(reply, &OF_OLMO, python_syntax::calls))
    }

    /// Puts the reply's thinking back before the words, since a reward function may pay for its form.
    pub(crate) fn with_thinking(self, thinking: &str) -> Self {
        Self { words: [thinking, &self.words].concat().trim_end().into(), ..self }
    }

    fn if_any(words: &str, calls: Vec<ToolCall>) -> Option<Self> {
        (!calls.is_empty()).then(|| Self { words: words.trim().into(), calls })
    }
}

/// A call as a model writes it.
#[derive(Deserialize)]
struct Written<'a> {
    name: String,
    #[serde(borrow, default, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

impl ToolCall {
    fn new(name: &str, arguments: &str) -> Option<Self> {
        let object: &RawValue = serde_json::from_str(arguments).ok()?;
        object.get().starts_with('{').then(|| Self { name: name.into(), arguments: object.get().into() })
    }
}

impl Written<'_> {
    /// The arguments may be missing, or be a string that holds them.
    fn into_call(self) -> Option<ToolCall> {
        let arguments = self.arguments.map_or("{}", RawValue::get);
        let unquoted: Option<String> = serde_json::from_str(arguments).ok();
        ToolCall::new(&self.name, unquoted.as_deref().unwrap_or(arguments))
    }
}

fn one_in_json(text: &str) -> Option<ToolCall> {
    serde_json::from_str(text).ok().and_then(Written::into_call)
}

fn list_in_json(text: &str) -> Option<Vec<ToolCall>> {
    serde_json::from_str::<Vec<Written>>(text).ok()?.into_iter().take(MAX_CALLS).map(Written::into_call).collect()
}

/// `read` gets what stands between a pair of tags.
fn in_blocks(reply: &str, tags: &Regex, read: impl Fn(&str) -> Option<Vec<ToolCall>>) -> Option<Calls> {
    let mut calls = Vec::new();
    let words = tags.replacen(reply, MAX_CALLS, |found: &regex::Captures| {
        let Some(more) = read(&found[1]).filter(|_| calls.len() < MAX_CALLS) else { return found[0].to_string() };
        calls.extend(more);
        String::new()
    });
    calls.truncate(MAX_CALLS);
    Calls::if_any(&words, calls)
}

/// A list after a control token, or that token before each call.
fn of_mistral(reply: &str) -> Option<Calls> {
    let (words, rest) = reply.split_once(MISTRAL)?;
    let named = |call: &str| NAME_AND_ARGUMENTS.captures(call).and_then(|found| ToolCall::new(&found[1], &found[2]));
    let calls = list_in_json(rest).or_else(|| rest.split(MISTRAL).take(MAX_CALLS).map(named).collect());
    Calls::if_any(words, calls?)
}

/// Objects with semicolons between them, which are the whole reply.
fn of_llama(reply: &str) -> Option<Calls> {
    let marked = reply.trim_start().strip_prefix(LLAMA);
    let mut rest = marked.unwrap_or(reply).trim();
    let mut calls = Vec::new();
    while rest.starts_with('{') && calls.len() < MAX_CALLS {
        let mut objects = Deserializer::from_str(rest).into_iter::<Written>();
        // Unmarked, an object with only a name is more likely an answer.
        let written = objects.next()?.ok().filter(|written| marked.is_some() || written.arguments.is_some())?;
        calls.push(written.into_call()?);
        rest = rest[objects.byte_offset()..].trim_start_matches([';', ' ', '\n']);
    }
    (rest.is_empty() || calls.len() == MAX_CALLS).then(|| Calls::if_any("", calls))?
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
            (format!("<|python_tag|>{add}; {add};{add}"), "", 3),
            (r#"Well.[TOOL_CALLS]add[ARGS]{"a": 1}[TOOL_CALLS]add[CALL_ID]x1[ARGS]{"a": 1}"#.into(), "Well.", 2),
            (format!("Well.<|tool_call|>[{add}, {add}]<|/tool_call|>"), "Well.", 2),
            (format!("<|tool_call|>{add}, {add}"), "", 2),
            (format!("functools[{add}]"), "", 1),
            ("<|tool_call|><|/tool_call|>".into(), "<|tool_call|><|/tool_call|>", 0),
            ("So: <function_calls>add(a=1)\nadd(a = 1)</function_calls>".into(), "So:", 2),
            ("<function_calls>add(1)</function_calls>".into(), "<function_calls>add(1)</function_calls>", 0),
            ("<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>".into(), "", 1),
            ("[TOOL_CALLS] [".into(), "[TOOL_CALLS] [", 0),
        ] {
            let (found_words, calls) =
                Calls::find(&reply, "[]").map_or((reply.clone(), vec![]), |found| (found.words, found.calls));
            assert_eq!((&*found_words, calls.len()), (words, count), "{reply}");
            assert!(calls.iter().all(|call| call.name == "add" && call.arguments.replace(' ', "") == r#"{"a":1}"#));
        }
    }

    #[test]
    fn arguments_may_be_missing_and_keep_all_their_digits() {
        let long = r#"{"n": 123456789012345678901234567890}"#;
        for (given, expected) in
            [("", "{}"), (r#", "arguments": null"#, "{}"), (&format!(r#", "arguments": {long}"#), long)]
        {
            let found = Calls::find(&format!(r#"<tool_call>{{"name": "f"{given}}}</tool_call>"#), "[]").unwrap();
            assert_eq!(found.calls[0].arguments, expected);
        }
    }
}
