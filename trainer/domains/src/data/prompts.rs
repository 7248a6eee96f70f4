//! Rows for plain GRPO, in TRL's layout or verl's: a prompt, and any other columns.

use super::{
    json::{members, record},
    mathematics,
    questions::{check_is_problem, separate_choices, with_leads},
    rows::is_blank,
    schema::{Schema, get, listed},
};
use crate::{Message, Prompt, Role};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

const PROMPT: &str = "prompt";
/// Of sets that were not made for a trainer. Their text is what a user asks.
const QUESTIONS: [&str; 2] = ["question", "problem"];

patterns! {
    CHAT_AS_TEXT = r#"^\[\s*\{\s*["'](role|content)["']\s*:"#;
}

/// How a row's prompt is found, and written out.
pub struct Prompting<'a> {
    /// Empty looks for the usual names.
    pub column: &'a str,
    /// If not empty, it opens each chat that has no system message, and a text becomes a chat.
    pub system: &'a str,
    /// If not empty, it begins each reply that its prompt does not begin.
    pub prefill: &'a str,
}

/// A message's `content`, which may be a list of parts.
pub fn text_of(content: &Value) -> Result<String> {
    let text = match content {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        _ => content.as_str().map(String::from),
    };
    text.context("a message's content is not text, and images are not read")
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
        Ok(Message::new(role, text_of(&message["content"])?))
    };
    Ok(Prompt::of_chat(messages.iter().map(read).collect::<Result<_>>()?))
}

/// A table's cell can hold a chat only as text.
fn unpacked(cell: &Value) -> Result<Value> {
    let Some(text) = cell.as_str().filter(|text| CHAT_AS_TEXT.is_match(text)) else { return Ok(cell.clone()) };
    serde_json::from_str(text)
        .context("its chat is messages as Python prints them; save the rows as JSON lines or Parquet")
}

impl Prompting<'_> {
    /// The answer is among the fields, so that a table's decimal commas are read as in mathematics.
    pub(super) fn schema(&self) -> Result<Schema> {
        let columns = [&QUESTIONS[..], &[self.column][..usize::from(!self.column.is_empty())]].concat();
        Schema::new(&[(PROMPT, &columns), mathematics::FIELDS[1]], &[], &[])
    }

    fn as_chat(&self, row: &Value, column: &str, question: &str) -> Result<Value> {
        check_is_problem(question)?;
        let mut question = question.to_string();
        if self.column.is_empty() {
            if let Some(choices) = separate_choices(row) {
                bail!(
                    "its choices, in {choices}, are apart from its question; write both into a column `prompt`, \
                     or leave them out with grpo.prompt_column={column}"
                );
            }
            question = with_leads(row, question)?;
        }
        Ok(json!([{"role": "user", "content": question}]))
    }

    fn find(&self, row: &Value) -> Result<Value> {
        let usual = [PROMPT, QUESTIONS[0], QUESTIONS[1]];
        let columns = if self.column.is_empty() { &usual[..] } else { &[self.column] };
        for column in columns {
            match get(row, column)?.map(unpacked).transpose()? {
                Some(Value::String(text)) if *column != PROMPT => return self.as_chat(row, column, &text),
                Some(prompt) => return Ok(prompt),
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

    fn with_prefill(&self, prompt: Value) -> Value {
        match prompt {
            _ if self.prefill.is_empty() => prompt,
            Value::String(text) => json!(text + self.prefill),
            Value::Array(chat) if chat.last().is_some_and(|last| last["role"] != "assistant") => {
                chat.into_iter().chain([json!({"role": "assistant", "content": self.prefill})]).collect()
            }
            other => other,
        }
    }

    /// The row as one line of JSON with the key `prompt`, or `None` if it is blank. Other cells stay as they were written.
    pub(super) fn complete(&self, written: &str) -> Result<Option<String>> {
        let row: Value = serde_json::from_str(written)?;
        if is_blank(&row) {
            return Ok(None);
        }
        let prompt = self.find(&row)?;
        chat_of(&prompt)?;
        let prompt = to_raw_value(&self.with_prefill(self.with_system(prompt)))?;

        let mut cells = members(serde_json::from_str(written)?)?;
        cells.iter_mut().for_each(|(name, _)| *name = name.trim().into());
        cells.retain(|(name, _)| !name.is_empty() && !name.eq_ignore_ascii_case(PROMPT));
        cells.push((PROMPT.into(), &prompt));
        // verl keeps the answer a level down, where a TRL function cannot name it.
        if let Some(reward_model) = cell(&cells, "reward_model")
            && let Some(truth) = cell(&members(reward_model)?, "ground_truth")
            && cell(&cells, "ground_truth").is_none()
        {
            cells.push(("ground_truth".into(), truth));
        }
        // JSON has no line end within a string.
        Ok(Some(record(cells.iter().map(|(name, cell)| (name, *cell))).replace(['\r', '\n'], "")))
    }
}

fn cell<'a>(cells: &[(String, &'a RawValue)], name: &str) -> Option<&'a RawValue> {
    cells.iter().find(|(own, _)| own == name).map(|(_, cell)| *cell)
}
