//! Samples from a policy while the domain judges what is finished. proposals.rs and attempts.rs build on it.

use crate::{
    config::{Config, Sampling as Settings},
    endpoints::Endpoints,
    local_chat::{LocalChat, turns},
    meter::Meter,
    ranks::Ranks,
};
use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::mpsc;
use stretch_domains::{Domain, Message, Question};
use stretch_model::{ChatTokenizer, Policy, Request, Sampling, Trace};

/// A question that fits the model, with the Learner's prompt as ids.
pub struct Posed<D: Domain> {
    pub question: Question<D::Truth>,
    pub prompt: Vec<u32>,
}

pub struct Rollout<'a, D> {
    pub domain: &'a D,
    pub tokenizer: &'a ChatTokenizer,
    pub config: &'a Config,
    pub ranks: &'a Ranks,
    pub endpoints: Endpoints,
    pub meter: Meter,
    /// Apart from the model's threads, which must never wait for a program that hangs.
    graders: ThreadPool,
}

/// How to sample for each of a batch's prompts.
#[derive(Clone, Copy)]
pub struct Draws {
    pub count: usize,
    pub temperature: f64,
    /// Whether the policy's next update trains on these, and so can use their activations.
    pub trained_next: bool,
}

impl<'a, D: Domain> Rollout<'a, D> {
    pub fn new(
        domain: &'a D,
        tokenizer: &'a ChatTokenizer,
        config: &'a Config,
        ranks: &'a Ranks,
        endpoints: Endpoints,
    ) -> Result<Self> {
        Ok(Self {
            domain,
            tokenizer,
            config,
            ranks,
            endpoints,
            meter: Meter::default(),
            graders: ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build()?,
        })
    }

    pub fn draws(&self, count: usize, trained_next: bool) -> Draws {
        Draws { count, temperature: self.config.sampling.temperature, trained_next }
    }

    /// `None` if the chat is empty, or too long: it is never cut.
    pub fn encode(&self, messages: &[Message]) -> Result<Option<Vec<u32>>> {
        let ids = (!messages.is_empty()).then(|| self.tokenizer.prompt(&turns(messages))).transpose()?;
        Ok(ids.filter(|ids| ids.len() <= self.config.sampling.max_prompt_tokens))
    }

    /// What is written for the Scaffolder at the start of its reply. That would keep it from thinking.
    pub fn opening(&self) -> String {
        if self.tokenizer.thinks() { String::new() } else { self.domain.opening() }
    }

    /// Through its opening.
    pub fn scaffolder_prompt(&self, context: &D::Context) -> Vec<Message> {
        let mut chat = self.domain.scaffolder_prompt(context);
        chat.extend(
            Some(self.opening()).filter(|text| !text.is_empty()).map(|text| Message::new(Message::PREFILL, text)),
        );
        chat
    }

    pub fn fit(&self, question: Question<D::Truth>) -> Result<Option<Posed<D>>> {
        Ok(self.encode(&question.prompt)?.map(|prompt| Posed { question, prompt }))
    }

    /// What `judge` makes of each prompt's index and answers. It runs as they finish, while sampling goes on.
    pub fn sample<T: Send>(
        &self,
        policy: &Policy,
        requests: &[Request],
        draws: Draws,
        judge: impl Fn(usize, Vec<(Trace, String)>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let sampling = Sampling {
            temperature: draws.temperature as f32,
            max_new_tokens: self.config.sampling.max_new_tokens,
            stop_tokens: self.tokenizer.stop_tokens(),
            keep: draws.trained_next,
        };
        let judge = &|index: usize, traces: Vec<Trace>| {
            let prompt = &requests[index].prompt;
            let with_text = |trace: Trace| self.tokenizer.reply(prompt, &trace.ids).map(|text| (trace, text));
            judge(index, traces.into_iter().map(with_text).collect::<Result<_>>()?)
        };
        let mut judged: Vec<(usize, Result<T>)> = self.graders.in_place_scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let mut done = |index, traces: Vec<Trace>| {
                self.meter.count(traces.iter().map(|trace| trace.ids.len()).sum());
                let sender = sender.clone();
                scope.spawn(move |_| drop(sender.send((index, judge(index, traces)))));
            };
            self.meter.sampling.time(|| policy.sample_each(requests, &sampling, &mut done))?;
            drop(sender);
            anyhow::Ok(self.meter.grading.time(|| receiver.into_iter().collect()))
        })?;
        judged.sort_by_key(|(index, _)| *index);
        judged.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// For its likeliest replies, without thinking.
    pub fn local_chat<'p>(&'p self, policy: &'p Policy) -> LocalChat<'p> {
        LocalChat {
            policy,
            tokenizer: self.tokenizer,
            limits: Settings { temperature: 0.0, ..self.config.sampling },
            meter: &self.meter,
            may_think: false,
        }
    }
}
