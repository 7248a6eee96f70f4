//! What is evaluated: where the replies come from.

use crate::{config::Sampling, local_chat::LocalChat, meter::Meter};
use anyhow::Result;
use stretch_domains::{Chat, Message, Reply, endpoint::Endpoint};
use stretch_model::{ChatTokenizer, Policy};

pub enum Subject<'a> {
    /// By row.
    Responses(Vec<Option<String>>),
    Endpoint(Box<Endpoint>),
    Local {
        policy: Box<Policy>,
        tokenizer: &'a ChatTokenizer,
        limits: Sampling,
    },
}

impl Subject<'_> {
    /// Each chat is for one of the `rows`.
    pub(super) fn replies(&self, rows: &[usize], chats: &[(Vec<Message>, u64)]) -> Result<Vec<Option<Reply>>> {
        match self {
            Self::Responses(all) => {
                Ok(rows.iter().map(|row| Some(Reply { text: all[*row].clone()?, complete: true })).collect())
            }
            Self::Endpoint(endpoint) => endpoint.replies(chats),
            Self::Local { policy, tokenizer, limits } => {
                LocalChat { policy, tokenizer, limits: limits.clone(), meter: &Meter::default() }.replies(chats)
            }
        }
    }

    pub(super) fn why_no_reply(&self) -> &'static str {
        match self {
            Self::Responses(_) => "its response is null",
            Self::Endpoint(_) => "the endpoint gave no reply",
            Self::Local { .. } => "the prompt is too long for the model, or for sampling.max_prompt_tokens",
        }
    }
}
