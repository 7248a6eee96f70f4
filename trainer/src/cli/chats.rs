//! Chat files, for `score` and `sft`.

use crate::{exit::checking_input, local_chat::turns};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::path::Path;
use stretch_domains::{Message, data::read_json_records};
use stretch_model::{Architecture, ChatTokenizer, Workload};

#[derive(Deserialize)]
struct Chat {
    messages: Vec<Message>,
}

/// A chat's last assistant message, through its end-of-turn token, and all that comes before it.
pub struct Exchange {
    pub prompt: Vec<u32>,
    pub reply: Vec<u32>,
}

pub fn read_chats(path: &Path, tokenizer: &ChatTokenizer, architecture: &Architecture) -> Result<Vec<Exchange>> {
    let parse = |record| {
        let Chat { mut messages } = serde_json::from_value(record)?;
        messages.iter_mut().for_each(|message| message.role = message.role.trim().to_lowercase());
        let last =
            messages.iter().rposition(|message| message.role == "assistant").context("it has no assistant message")?;
        ensure!(last > 0, "its assistant message has nothing before it");
        let (prompt, reply) = tokenizer.exchange(&turns(&messages[..last]), &messages[last].content)?;
        let (tokens, positions) = (prompt.len() + reply.len(), architecture.max_positions);
        ensure!(tokens <= positions, "it has {tokens} tokens, and the model only {positions} positions");
        Ok(Exchange { prompt, reply })
    };
    checking_input(|| read_json_records(path, parse))
}

pub fn workload(chats: &[Exchange]) -> Workload {
    Workload {
        prompt_tokens: chats.iter().map(|chat| chat.prompt.len() + chat.reply.len()).max().unwrap_or(0),
        ..Workload::default()
    }
}
