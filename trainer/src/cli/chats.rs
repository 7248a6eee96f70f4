//! Chat files, for `score` and `sft`.

use crate::support::exit::checking_input;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;
use stretch_domains::data::{read_json_records, text_of};
use stretch_model::{Architecture, Chat, ChatTokenizer, Workload};

#[derive(Deserialize)]
struct Record {
    messages: Vec<Message>,
}

/// It may have any role that the model's template knows.
#[derive(Deserialize)]
struct Message {
    role: String,
    content: Value,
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
    let Record { messages } = serde_json::from_value(record)?;
    let read = |message: &Message| anyhow::Ok((message.role.trim().to_lowercase(), text_of(&message.content)?));
    let messages: Vec<_> = messages.iter().map(read).collect::<Result<_>>()?;
    let last = messages.iter().rposition(|(role, _)| role == "assistant");
    let last = last.context("it has no assistant message")?;
    ensure!(last > 0, "its assistant message has nothing before it");

    let earlier: Vec<_> = messages[..last].iter().map(|(role, text)| (role.as_str(), text.as_str())).collect();
    let (_, reply) = &messages[last];
    let (prompt, reply) = tokenizer.exchange(&Chat::new(&earlier), reply)?;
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
