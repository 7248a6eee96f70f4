//! Samples from a policy while the domain judges what is finished. proposals.rs and attempts.rs build on it.

use super::{
    endpoints::Endpoints,
    local_chat::{LocalChat, turns},
    meter::Meter,
};
use crate::{
    config::{self, Config},
    ranks::Ranks,
    support::stop::Stop,
};
use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::mpsc;
use stretch_domains::{Domain, Message, Question};
use stretch_model::{ChatTokenizer, Cut, Policy, Request, Retain, Sampling, Trace};

/// A question that fits the model.
pub struct EncodedQuestion<D: Domain> {
    pub question: Question<D::Truth>,
    /// The Learner's prompt.
    pub prompt: Vec<u32>,
}

/// What stays the same throughout a run.
pub struct Rollout<'a, D> {
    pub domain: &'a D,
    /// Those that a curriculum may ask for.
    pub kinds: Vec<String>,
    pub tokenizer: &'a ChatTokenizer,
    pub config: &'a Config,
    pub ranks: &'a Ranks,
    pub endpoints: &'a Endpoints,
    pub meter: Meter,
    pub stop: &'a Stop,
    /// Apart from the model's threads, which must never wait for a program that hangs.
    graders: ThreadPool,
}

/// How to sample for each of a batch's prompts.
#[derive(Clone, Copy)]
pub struct Draws {
    pub count: usize,
    pub temperature: f64,
    pub cut: Cut,
    /// Of training, for a reward that changes with them.
    pub steps_done: usize,
    /// The activations, if the policy's next update trains on these.
    pub retain: Retain,
}

impl<'a, D: Domain> Rollout<'a, D> {
    pub fn new(
        domain: &'a D,
        tokenizer: &'a ChatTokenizer,
        config: &'a Config,
        ranks: &'a Ranks,
        endpoints: &'a Endpoints,
        stop: &'a Stop,
    ) -> Result<Self> {
        let graders = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build()?;
        let kinds = domain.kinds();
        Ok(Self { domain, kinds, tokenizer, config, ranks, endpoints, meter: Meter::default(), stop, graders })
    }

    /// Fails on all ranks if any has been asked to stop.
    pub fn check_stop(&self) -> Result<()> {
        self.ranks.check_interrupt(self.stop.is_asked())
    }

    /// At the run's temperature, and not for the next update.
    pub fn draws(&self, count: usize) -> Draws {
        Draws {
            count,
            temperature: self.config.sampling.temperature,
            cut: Cut::NONE,
            steps_done: 0,
            retain: Retain::Nothing,
        }
    }

    /// `None` if the chat is empty, or too long: it is never cut.
    pub fn encode(&self, messages: &[Message]) -> Result<Option<Vec<u32>>> {
        if messages.is_empty() {
            return Ok(None);
        }
        let ids = self.tokenizer.prompt(&turns(messages))?;
        Ok((ids.len() <= self.config.sampling.max_prompt_tokens).then_some(ids))
    }

    pub fn encode_question(&self, question: Question<D::Truth>) -> Result<Option<EncodedQuestion<D>>> {
        Ok(self.encode(&question.prompt)?.map(|prompt| EncodedQuestion { question, prompt }))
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
            cut: draws.cut,
            max_new_tokens: self.config.sampling.max_new_tokens,
            stop_tokens: self.tokenizer.stop_tokens(),
            retain: draws.retain,
        };
        let decode_and_judge =
            &|index: usize, traces| judge(index, self.with_texts(&requests[index].context(), traces)?);
        let mut judged: Vec<(usize, Result<T>)> = self.graders.in_place_scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let mut on_finish = |index, traces: Vec<Trace>| {
                let sender = sender.clone();
                scope.spawn(move |_| {
                    // The receiver is gone only if sampling has failed.
                    let _ = sender.send((index, decode_and_judge(index, traces)));
                });
            };
            self.meter.sample_each(policy, requests, &sampling, &mut on_finish)?;
            drop(sender);
            anyhow::Ok(self.meter.grading.time(|| receiver.into_iter().collect()))
        })?;
        judged.sort_by_key(|(index, _)| *index);
        judged.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn with_texts(&self, prompt: &[u32], traces: Vec<Trace>) -> Result<Vec<(Trace, String)>> {
        let mut replies = Vec::new();
        for trace in traces {
            let text = self.tokenizer.reply(prompt, &trace.ids)?;
            replies.push((trace, text));
        }
        Ok(replies)
    }

    /// For its likeliest replies, without thinking.
    pub fn local_chat<'p>(&'p self, policy: &'p Policy) -> LocalChat<'p> {
        LocalChat {
            policy,
            tokenizer: self.tokenizer,
            limits: config::Sampling { temperature: 0.0, ..self.config.sampling },
            cut: Cut::NONE,
            meter: &self.meter,
            may_think: false,
            retain: Retain::Nothing,
        }
    }
}
