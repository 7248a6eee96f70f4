//! Rows for plain GRPO, in TRL's layout or verl's: a prompt, and any other columns.

use super::{
    file::read_rows,
    schema::{Schema, get, listed},
    values::trimmed,
};
use crate::{Message, Prompt, Role};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;

const PROMPT: &str = "prompt";
/// Of sets that were not made for a trainer. Their text is what a user asks.
const QUESTIONS: [&str; 2] = ["question", "problem"];

/// How a row's prompt is found, and written out.
pub struct Prompting<'a> {
    /// Empty looks for the usual names.
    pub column: &'a str,
    /// If not empty, it opens each chat that has no system message, and a text becomes a chat.
    pub system: &'a str,
}

/// Each as a line of JSON with the key `prompt`.
pub fn read_prompts(path: &Path, prompting: &Prompting) -> Result<Vec<String>> {
    let columns = [&QUESTIONS[..], &[prompting.column][..usize::from(!prompting.column.is_empty())]].concat();
    let schema = Schema::new(&[(PROMPT, &columns)], &[], &[])?;
    let is_table =
        path.extension().is_some_and(|end| ["csv", "tsv"].iter().any(|table| end.eq_ignore_ascii_case(table)));
    // A row that lacks only its prompt is an error, so all columns count for what is blank.
    let rows = read_rows(path, &schema)?.without_blanks(&Schema::new(&[], &[], &[])?);
    rows.parse(path, |row| Ok(prompting.complete(if is_table { trimmed(row) } else { row })?.to_string()))
}

fn text_of(content: &Value) -> Option<String> {
    match content {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        _ => content.as_str().map(String::from),
    }
}

/// What the model reads for a row's `prompt`.
pub fn chat_of(prompt: &Value) -> Result<Prompt> {
    let messages = match prompt {
        Value::String(text) if !text.trim().is_empty() => {
            return Ok(Prompt { is_raw: true, ..Prompt::new(vec![Message::user(text)]) });
        }
        Value::Array(messages) if !messages.is_empty() => messages,
        _ => bail!("its prompt is neither a text nor a list of messages, but {:.100}", prompt.to_string()),
    };
    let read = |message: &Value| {
        let role = Role::deserialize(&message["role"]).ok();
        let role = role.context("a message's role must be one of system, user, assistant, tool")?;
        ensure!(message["tool_calls"].is_null(), "a prompt cannot hold `tool_calls`; write them into the content");
        Ok(Message::new(role, text_of(&message["content"]).context("a message's content is not text")?))
    };
    Ok(Prompt::of_chat(messages.iter().map(read).collect::<Result<_>>()?))
}

impl Prompting<'_> {
    fn find(&self, row: &Value) -> Result<Value> {
        let usual = [PROMPT, QUESTIONS[0], QUESTIONS[1]];
        let columns = if self.column.is_empty() { &usual[..] } else { &[self.column] };
        for column in columns {
            match get(row, column)? {
                Some(Value::String(text)) if *column != PROMPT => {
                    return Ok(json!([{"role": "user", "content": text}]));
                }
                Some(prompt) => return Ok(prompt.clone()),
                None => {}
            }
        }
        let found = listed(row.as_object().into_iter().flatten().map(|(key, _)| key.as_str()));
        bail!("there is no `{}` column, only: {found}. Name the prompt's with grpo.prompt_column", columns[0])
    }

    fn with_system(&self, prompt: Value) -> Value {
        let system = json!({"role": "system", "content": self.system});
        match prompt {
            _ if self.system.is_empty() => prompt,
            Value::String(text) => json!([system, {"role": "user", "content": text}]),
            Value::Array(chat) if chat.first().is_some_and(|first| first["role"] != "system") => {
                [system].into_iter().chain(chat).collect()
            }
            other => other,
        }
    }

    fn complete(&self, row: Value) -> Result<Value> {
        let prompt = self.find(&row)?;
        chat_of(&prompt)?;
        let columns = row.as_object().into_iter().flatten().map(|(name, cell)| (name.trim(), cell.clone()));
        let is_other = |name: &str| !name.is_empty() && !name.eq_ignore_ascii_case(PROMPT);
        let mut row: Value = columns.filter(|(name, _)| is_other(name)).collect();
        row[PROMPT] = self.with_system(prompt);
        // verl keeps the answer a level down, where a TRL function cannot name it.
        if let Some(truth) = row.pointer("/reward_model/ground_truth").cloned()
            && row.get("ground_truth").is_none()
        {
            row["ground_truth"] = truth;
        }
        Ok(row)
    }
}
