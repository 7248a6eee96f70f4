//! What is evaluated: where the replies come from.

use crate::{
    config::{Config, Sampling},
    rollout::{local_chat::LocalChat, meter::Meter},
    support::keys::{Key, Phase},
};
use anyhow::Result;
use rayon::prelude::*;
use stretch_domains::{
    Chat, Domain, Episode, Message, Playing, Question, Reply,
    endpoint::{Endpoint, Usage},
};
use stretch_model::{ChatTokenizer, Cut, Policy, Retain};

pub struct Subject<'a> {
    pub source: Source<'a>,
    /// Which of a record's samples is being drawn, from 0.
    pub sample: usize,
}

pub enum Source<'a> {
    /// By row.
    Responses(Vec<Option<String>>),
    Endpoint(Box<Endpoint>),
    Local {
        policy: Box<Policy>,
        tokenizer: &'a ChatTokenizer,
        limits: Sampling,
        cut: Cut,
    },
}

/// The attempt at one row, where that may take several messages.
pub(super) struct Dialogue<Truth> {
    row: usize,
    pub question: Question<Truth>,
    pub episode: Episode,
}

impl<Truth> Dialogue<Truth> {
    pub fn new(row: usize, question: Question<Truth>) -> Self {
        Self { row, question, episode: Episode::default() }
    }

    pub fn playing(&mut self) -> Playing<'_, Truth> {
        Playing { id: self.row as u64, question: &self.question, episode: &mut self.episode, token_ids: &[] }
    }
}

/// `draw` counts a row's uses of randomness.
pub(super) fn key(config: &Config, row: usize, draw: usize) -> u64 {
    Key::new(config.seed, Phase::Evaluation, row).at(draw).0
}

impl Subject<'_> {
    /// Each chat is for one of the `rows`.
    pub(super) fn replies(&self, rows: &[usize], chats: &[(Vec<Message>, u64)]) -> Result<Vec<Option<Reply>>> {
        self.replies_retaining(rows, chats, Retain::Nothing)
    }

    fn replies_retaining(
        &self,
        rows: &[usize],
        chats: &[(Vec<Message>, u64)],
        retain: Retain,
    ) -> Result<Vec<Option<Reply>>> {
        let of_sample = |key: u64| if self.sample == 0 { key } else { Key(key).at(self.sample).0 };
        let chats = &Vec::from_iter(chats.iter().map(|(chat, key)| (chat.clone(), of_sample(*key))));
        match &self.source {
            Source::Responses(all) => {
                let reply = |row: &usize| all[*row].clone().map(|text| Reply { text, complete: true });
                Ok(rows.iter().map(reply).collect())
            }
            Source::Endpoint(endpoint) => endpoint.replies(chats),
            Source::Local { policy, tokenizer, limits, cut } => {
                let meter = &Meter::default();
                LocalChat { policy, tokenizer, limits: limits.clone(), cut: *cut, meter, may_think: true, retain }
                    .replies(chats)
            }
        }
    }

    /// Adds the next message to each dialogue that awaits one.
    pub(super) fn speak<D: Domain>(&self, domain: &D, all: &mut [Dialogue<D::Truth>], config: &Config) -> Result<()> {
        let waiting: Vec<_> = all.iter_mut().filter(|dialogue| dialogue.episode.awaits_learner()).collect();
        let mut rows = Vec::new();
        let mut chats = Vec::new();
        for Dialogue { row, question, episode } in &waiting {
            rows.push(*row);
            chats.push((question.chat(&episode.dialogue), key(config, *row, episode.dialogue.len())));
        }
        let retain = if domain.max_turns() > 1 { Retain::Cache } else { Retain::Nothing };
        let replies = self.replies_retaining(&rows, &chats, retain)?;
        let no_reply = self.why_no_reply();
        waiting.into_par_iter().zip(replies).try_for_each(|(Dialogue { question, episode, .. }, reply)| {
            match reply {
                Some(reply) => episode.add(domain, question, Message::new("assistant", reply.text))?,
                None => episode.give_up(no_reply),
            }
            Ok(())
        })
    }

    pub(super) fn why_no_reply(&self) -> &'static str {
        match &self.source {
            Source::Responses(_) => "its response is null",
            Source::Endpoint(_) => "the endpoint gave no reply",
            Source::Local { .. } => "the prompt is too long for the model, or for sampling.max_prompt_tokens",
        }
    }

    pub(super) fn usage(&self) -> Option<Usage> {
        match &self.source {
            Source::Endpoint(endpoint) => Some(endpoint.usage()),
            _ => None,
        }
    }
}
