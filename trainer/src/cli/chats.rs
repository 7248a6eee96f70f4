//! Chat files, for `score` and `sft`.

use crate::support::exit::checking_input;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;
use stretch_domains::data::read_json_records;
use stretch_model::{Architecture, Chat, ChatTokenizer, Workload};

#[derive(Deserialize)]
struct Record {
    messages: Vec<Message>,
}

/// It may have any role that the model's template knows.
#[derive(Deserialize)]
struct Message {
    role: String,
    content: String,
}

/// A chat's last assistant message, through its end-of-turn token, and all that comes before it.
pub struct Exchange {
    pub prompt: Vec<u32>,
    pub reply: Vec<u32>,
}

impl Exchange {
    fn tokens(&self) -> usize {
        self.prompt.len() + self.reply.len()
    }
}

pub fn read_chats(path: &Path, tokenizer: &ChatTokenizer, architecture: &Architecture) -> Result<Vec<Exchange>> {
    checking_input(|| read_json_records(path, |record| parse_chat(record, tokenizer, architecture)))
}

fn parse_chat(record: Value, tokenizer: &ChatTokenizer, architecture: &Architecture) -> Result<Exchange> {
    let is_filled = |list: &Value| !list.is_null() && list.as_array().is_none_or(|items| !items.is_empty());
    let has_calls =
        record["messages"].as_array().into_iter().flatten().any(|message| is_filled(&message["tool_calls"]));
    ensure!(
        !has_calls && !is_filled(&record["tools"]),
        "`tools` and `tool_calls` are not read here; write them into the messages' content, as the template would"
    );
    let Record { mut messages } = serde_json::from_value(record)?;
    for message in &mut messages {
        message.role = message.role.trim().to_lowercase();
    }
    let last = messages.iter().rposition(|message| message.role == "assistant");
    let last = last.context("it has no assistant message")?;
    ensure!(last > 0, "its assistant message has nothing before it");

    let earlier: Vec<_> = messages[..last].iter().map(|message| (&*message.role, &*message.content)).collect();
    let (prompt, reply) = tokenizer.exchange(&Chat::new(&earlier), &messages[last].content)?;
    let exchange = Exchange { prompt, reply };
    let tokens = exchange.tokens();
    let positions = architecture.max_positions;
    ensure!(tokens <= positions, "it has {tokens} tokens, and the model only {positions} positions");
    Ok(exchange)
}

pub fn workload(chats: &[Exchange]) -> Workload {
    let longest = chats.iter().map(Exchange::tokens).max().unwrap_or(0);
    Workload { prompt_tokens: longest, ..Workload::default() }
}
