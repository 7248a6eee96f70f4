//! Samples from a policy while the domain judges what is finished, and proposes questions. attempts.rs has the answers.

use crate::{
    config::{Config, Sampling as Settings},
    keys::Key,
    local_chat::{LocalChat, turns},
    metrics::Meter,
    task::Endpoints,
};
use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use std::sync::mpsc;
use stretch_domains::{Domain, Message, Question, Rejection, audit};
use stretch_model::{ChatTokenizer, Policy, Request, Sampling, Trace};

/// A question that fits the model, with the Learner's prompt as ids.
pub struct Posed<D: Domain> {
    pub question: Question<D::Truth>,
    pub prompt: Vec<u32>,
}

/// One of a step's contexts, with the Scaffolder's prompt as ids.
pub struct Seat<D: Domain> {
    /// Its place in the epoch.
    pub index: usize,
    pub context: D::Context,
    pub prompt: Vec<u32>,
}

/// One try at a question for a context.
pub struct Proposal<D: Domain> {
    /// Empty where no Scaffolder wrote it.
    pub trace: Trace,
    pub text: String,
    pub posed: Result<Posed<D>, Rejection>,
    /// Whether the auditor passed it, if it was asked.
    pub audit: Option<bool>,
}

pub struct Rollout<'a, D> {
    pub domain: &'a D,
    pub tokenizer: &'a ChatTokenizer,
    pub config: &'a Config,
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
    pub fn new(domain: &'a D, tokenizer: &'a ChatTokenizer, config: &'a Config, endpoints: Endpoints) -> Result<Self> {
        Ok(Self {
            domain,
            tokenizer,
            config,
            endpoints,
            meter: Meter::default(),
            graders: ThreadPoolBuilder::new().build()?,
        })
    }

    pub fn draws(&self, count: usize, trained_next: bool) -> Draws {
        Draws { count, temperature: self.config.sampling.temperature, trained_next }
    }

    /// `None` if the chat is too long: it is never cut.
    pub fn encode(&self, messages: &[Message]) -> Result<Option<Vec<u32>>> {
        Ok(Some(self.tokenizer.prompt(&turns(messages))?)
            .filter(|ids| ids.len() <= self.config.sampling.max_prompt_tokens))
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
        let with_text = |trace: Trace| self.tokenizer.decode(&trace.ids).map(|text| (trace, text));
        let judge =
            &|index, traces: Vec<Trace>| judge(index, traces.into_iter().map(with_text).collect::<Result<_>>()?);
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

    /// Questions for each context: from the Scaffolder, or at random without one.
    pub fn propose(
        &self,
        scaffolder: Option<&Policy>,
        seats: &[&Seat<D>],
        draws: Draws,
        key: Key,
    ) -> Result<Vec<Vec<Proposal<D>>>> {
        let (domain, by_scaffolder) = (self.domain, scaffolder.is_some());
        let judge = |seat: &Seat<D>, (index, (trace, text)): (usize, (Trace, String))| {
            let question = match by_scaffolder {
                true => domain.validate(&seat.context, &text)?,
                false => domain
                    .random_question(&seat.context, key.at(seat.index).at(index).0)
                    .ok_or_else(|| invalid("it cannot be graded")),
            };
            let posed = match question {
                Ok(question) => {
                    self.fit(question)?.ok_or_else(|| invalid("it is longer than sampling.max_prompt_tokens"))
                }
                Err(rejection) => Err(rejection),
            };
            Ok(Proposal { trace, text, posed, audit: None })
        };
        let judge_all = |place: usize, written: Vec<_>| -> Result<Vec<_>> {
            written.into_par_iter().enumerate().map(|one| judge(seats[place], one)).collect()
        };
        let Some(policy) = scaffolder else {
            let random = |place| judge_all(place, vec![Default::default(); draws.count]);
            return self.meter.grading.time(|| (0..seats.len()).into_par_iter().map(random).collect());
        };
        let request = |seat: &&Seat<D>| Request {
            prompt: seat.prompt.clone(),
            keys: (0..draws.count).map(|index| key.at(seat.index).at(index).0).collect(),
        };
        let mut proposals = self.sample(policy, &seats.iter().map(request).collect::<Vec<_>>(), draws, judge_all)?;
        self.audit(&policy.with_adapter(None)?, proposals.iter_mut().flatten())?;
        Ok(proposals)
    }

    fn audit<'p>(&self, backbone: &Policy, proposals: impl Iterator<Item = &'p mut Proposal<D>>) -> Result<()>
    where
        D: 'p,
    {
        let audited: Vec<_> =
            proposals.filter(|p| p.posed.as_ref().is_ok_and(|posed| posed.question.audit.is_some())).collect();
        let questions: Vec<_> =
            audited.iter().flat_map(|proposal| &proposal.posed).map(|posed| &posed.question).collect();
        let rejections = match &self.endpoints.judge {
            Some(judge) => self.meter.grading.time(|| audit(&questions, judge)),
            None => audit(&questions, &self.local_chat(backbone)),
        }?;
        for (proposal, rejection) in audited.into_iter().zip(rejections) {
            proposal.audit = (!matches!(rejection, Some(Rejection::Unscored(_)))).then_some(rejection.is_none());
            if let Some(rejection) = rejection {
                proposal.posed = Err(rejection);
            }
        }
        Ok(())
    }

    /// For its likeliest replies.
    pub fn local_chat<'p>(&'p self, policy: &'p Policy) -> LocalChat<'p> {
        LocalChat {
            policy,
            tokenizer: self.tokenizer,
            limits: Settings { temperature: 0.0, ..self.config.sampling },
            meter: &self.meter,
        }
    }
}

fn invalid(why: &str) -> Rejection {
    Rejection::Invalid(why.into())
}
