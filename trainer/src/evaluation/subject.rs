//! What is evaluated: where the replies come from.

use crate::{
    config::{Config, Device},
    ranks::Ranks,
    rollout::{
        Rollout,
        endpoints::Endpoints,
        episodes::{Attempt, Environment, OtherSide},
        heldout,
        local_chat::LocalChat,
        meter::Meter,
    },
    support::{
        keys::{Key, Phase},
        stop::Stop,
    },
};
use anyhow::Result;
use rayon::prelude::*;
use stretch_domains::{
    Chat, Domain, Episode, Message, Question, Reply, StepsDone,
    endpoint::{Endpoint, Usage},
};
use stretch_model::{ChatTokenizer, Policy, Retain};

const NO_PROMPT: &str = "learner_prompt() failed";

pub struct Subject<'a> {
    pub source: Source<'a>,
    /// Which of a record's samples is being drawn, from 0.
    pub sample: usize,
}

pub enum Source<'a> {
    /// By row.
    Responses(Vec<Option<String>>),
    Endpoint(Box<Endpoint>),
    Local(Box<Local<'a>>),
}

pub struct Local<'a> {
    pub policy: Policy,
    pub tokenizer: &'a ChatTokenizer,
    /// Its limits fit the model's positions.
    pub config: Config,
    /// Of the model's run, for a reward that changes with them.
    pub steps_done: usize,
}

/// `draw` counts a row's uses of randomness.
pub(super) fn key(config: &Config, row: usize, draw: usize) -> u64 {
    Key::new(config.seed, Phase::Evaluation, row).at(draw).0
}

impl Subject<'_> {
    /// Each chat is for one of the `rows`.
    pub(super) fn replies(&self, rows: &[usize], chats: &[(Vec<Message>, u64)]) -> Result<Vec<Option<Reply>>> {
        let of_sample = |key: u64| if self.sample == 0 { key } else { Key(key).at(self.sample).0 };
        let chats = &Vec::from_iter(chats.iter().map(|(chat, key)| (chat.clone(), of_sample(*key))));
        match &self.source {
            Source::Responses(all) => {
                let reply = |row: &usize| all[*row].clone().map(|text| Reply { text, complete: true });
                Ok(rows.iter().map(reply).collect())
            }
            Source::Endpoint(endpoint) => endpoint.replies(chats),
            Source::Local(local) => {
                let chat = LocalChat {
                    policy: &local.policy,
                    tokenizer: local.tokenizer,
                    limits: local.config.sampling.clone(),
                    cut: local.config.eval.cut(),
                    meter: &Meter::default(),
                    may_think: true,
                    retain: Retain::Nothing,
                };
                chat.replies(chats)
            }
        }
    }

    /// An episode at each question, played to its grade. Each question is that of one of the `rows`.
    pub(super) fn play<D: Domain>(
        &self,
        domain: &D,
        rows: &[usize],
        questions: Vec<Question<D::Truth>>,
        endpoints: &Endpoints,
        config: &Config,
    ) -> Result<Vec<Episode>> {
        if let Source::Local(local) = &self.source {
            return self.play_as_in_training(local, domain, rows, questions, endpoints);
        }
        let mut attempts = Vec::new();
        for (row, question) in rows.iter().zip(&questions) {
            let mut attempt = Attempt::new(question, Key(*row as u64));
            if question.prompt.is_empty() {
                attempt.episode.give_up(NO_PROMPT);
            }
            attempts.push(attempt);
        }
        let environment = Environment {
            domain,
            other_side: endpoints.seller.as_ref().map(|seller| OtherSide::Endpoint(seller)),
            judge: endpoints.judge.as_ref().map(|judge| judge as &dyn Chat),
            steps: StepsDone::default(),
            meter: &Meter::default(),
        };
        environment.play(&mut attempts, |attempts| self.speak(domain, rows, attempts, config))?;
        Ok(attempts.into_iter().map(|attempt| attempt.episode).collect())
    }

    fn play_as_in_training<D: Domain>(
        &self,
        local: &Local,
        domain: &D,
        rows: &[usize],
        questions: Vec<Question<D::Truth>>,
        endpoints: &Endpoints,
    ) -> Result<Vec<Episode>> {
        let ranks = Ranks::alone();
        // An evaluation stops between its batches.
        let never = Stop::default();
        let rollout = Rollout::new(domain, local.tokenizer, &local.config, &ranks, endpoints, &never)?;
        let mut episodes = vec![Episode::default(); rows.len()];
        let mut fitting = Vec::new();
        for (place, question) in questions.into_iter().enumerate() {
            let why_unplayed = if question.prompt.is_empty() { NO_PROMPT } else { self.why_no_reply() };
            match rollout.encode_question(question)? {
                Some(encoded) => fitting.push((place, encoded)),
                None => episodes[place].give_up(why_unplayed),
            }
        }
        let key_at = |place: usize| heldout::key(&local.config, rows[place]);
        let keyed: Vec<_> = fitting.iter().map(|(place, encoded)| (encoded, key_at(*place))).collect();
        let draws = heldout::one_draw(&rollout, local.steps_done);
        let played = rollout.play(&local.policy, &keyed, self.sample..self.sample + 1, draws)?;
        for ((place, _), attempt) in fitting.iter().zip(played.into_iter().flatten()) {
            episodes[*place] = attempt.episode;
        }
        Ok(episodes)
    }

    /// Adds the next message, as text, to each attempt that awaits one.
    fn speak<D: Domain>(
        &self,
        domain: &D,
        rows: &[usize],
        all: &mut [Attempt<D::Truth>],
        config: &Config,
    ) -> Result<()> {
        let mut waiting = Vec::new();
        let mut their_rows = Vec::new();
        let mut chats = Vec::new();
        for (attempt, &row) in all.iter_mut().zip(rows).filter(|(attempt, _)| attempt.episode.awaits_learner()) {
            let dialogue = &attempt.episode.dialogue;
            chats.push((attempt.question.chat(dialogue), key(config, row, dialogue.len())));
            their_rows.push(row);
            waiting.push(attempt);
        }
        let replies = self.replies(&their_rows, &chats)?;
        let no_reply = self.why_no_reply();
        waiting.into_par_iter().zip(replies).try_for_each(|(Attempt { question, episode, .. }, reply)| {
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
            Source::Local(_) => "the prompt is too long for the model, or for sampling.max_prompt_tokens",
        }
    }

    pub(super) fn records_at_once(&self) -> usize {
        match &self.source {
            Source::Local(local) => local.config.device.replies_at_once(),
            _ => Device::Cpu.replies_at_once(),
        }
    }

    pub(super) fn usage(&self) -> Option<Usage> {
        match &self.source {
            Source::Endpoint(endpoint) => Some(endpoint.usage()),
            _ => None,
        }
    }
}
