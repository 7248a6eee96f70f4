//! What is evaluated: where the replies come from.

use super::key;
use crate::{
    config::{Config, Sampling},
    local_chat::LocalChat,
    meter::Meter,
};
use anyhow::Result;
use rayon::prelude::*;
use stretch_domains::{Chat, Domain, Episode, Message, Question, Reply, endpoint::Endpoint};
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
                LocalChat { policy, tokenizer, limits: limits.clone(), meter: &Meter::default(), may_think: true }
                    .replies(chats)
            }
        }
    }

    /// Adds the next message to each row's episode that awaits one.
    pub(super) fn speak<D: Domain>(
        &self,
        domain: &D,
        games: &mut [(usize, Question<D::Truth>, Episode)],
        config: &Config,
    ) -> Result<()> {
        let waiting: Vec<_> = games.iter_mut().filter(|(.., episode)| episode.awaits_learner()).collect();
        let chat = |(row, question, Episode { dialogue, .. }): &(usize, Question<D::Truth>, Episode)| {
            (*row, (question.chat(dialogue), key(config, *row, dialogue.len())))
        };
        let (rows, chats): (Vec<_>, Vec<_>) = waiting.iter().map(|game| chat(game)).unzip();
        let no_reply = self.why_no_reply();
        waiting.into_par_iter().zip(self.replies(&rows, &chats)?).try_for_each(|((_, question, episode), reply)| {
            match reply {
                Some(reply) => episode.add(domain, question, Message::new("assistant", reply.text))?,
                None => episode.give_up(no_reply),
            }
            Ok(())
        })
    }

    pub(super) fn why_no_reply(&self) -> &'static str {
        match self {
            Self::Responses(_) => "its response is null",
            Self::Endpoint(_) => "the endpoint gave no reply",
            Self::Local { .. } => "the prompt is too long for the model, or for sampling.max_prompt_tokens",
        }
    }
}
