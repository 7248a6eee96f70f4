//! Has a policy write questions and answers, and has the domain judge them.

use crate::{config::Config, group::Group, keys::Key, metrics::Meter};
use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc,
};
use stretch_domains::{Chat, Domain, Grade, Message, Question, Rejection, Reply, audit, endpoint::Endpoint, settle};
use stretch_model::{ChatTokenizer, Policy, Request, Sampling, Trace};

pub fn turns(messages: &[Message]) -> Vec<(&str, &str)> {
    messages.iter().map(|message| (&*message.role, &*message.content)).collect()
}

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

/// The Learner's attempts at one question.
pub struct Attempts {
    pub group: Group,
    pub texts: Vec<String>,
    pub grades: Vec<Grade>,
    /// Why they show the question to be ambiguous, if they do. Then nothing trains on them.
    pub ambiguity: Option<String>,
}

pub struct Rollout<'a, D> {
    pub domain: &'a D,
    pub tokenizer: &'a ChatTokenizer,
    pub config: &'a Config,
    pub judge: Option<Endpoint>,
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
        judge: Option<Endpoint>,
    ) -> Result<Self> {
        Ok(Self {
            domain,
            tokenizer,
            config,
            judge,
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
    fn sample<T: Send>(
        &self,
        policy: &Policy,
        prompts: Vec<(&[u32], Key)>,
        draws: Draws,
        judge: impl Fn(usize, Vec<(Trace, String)>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let request = |(prompt, key): (&[u32], Key)| Request {
            prompt: prompt.into(),
            keys: (0..draws.count).map(|i| key.at(i).0).collect(),
        };
        let requests: Vec<Request> = prompts.into_iter().map(request).collect();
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
            self.meter.sampling.time(|| policy.sample_each(&requests, &sampling, &mut done))?;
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
        let prompts = seats.iter().map(|seat| (&seat.prompt[..], key.at(seat.index))).collect();
        let mut proposals = self.sample(policy, prompts, draws, judge_all)?;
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
        let rejections = match &self.judge {
            Some(judge) => self.meter.grading.time(|| audit(&questions, judge)),
            None => audit(&questions, &LocalChat { rollout: self, policy: backbone }),
        }?;
        for (proposal, rejection) in audited.into_iter().zip(rejections) {
            proposal.audit = (!matches!(rejection, Some(Rejection::Unscored(_)))).then_some(rejection.is_none());
            if let Some(rejection) = rejection {
                proposal.posed = Err(rejection);
            }
        }
        Ok(())
    }

    /// Graded attempts at each question, all sampled in one batch.
    pub fn attempt(&self, learner: &Policy, questions: &[(&Posed<D>, Key)], draws: Draws) -> Result<Vec<Attempts>> {
        let grade = |index: usize, written: Vec<(Trace, String)>| {
            let (posed, _) = questions[index];
            let (traces, texts): (Vec<_>, Vec<_>) = written.into_iter().unzip();
            let distinct: BTreeSet<&String> = texts.iter().collect();
            let graded = distinct.into_par_iter().map(|text| Ok((text, self.domain.grade(&posed.question, text)?)));
            let graded: BTreeMap<_, _> = graded.collect::<Result<_>>()?;
            let grades: Vec<Grade> = texts.iter().map(|text| graded[text].clone()).collect();
            let group = Group { prompt: posed.prompt.clone(), traces, rewards: Vec::new() };
            Ok(Attempts { ambiguity: self.domain.ambiguity(&posed.question, &grades), group, texts, grades })
        };
        let prompts = questions.iter().map(|(posed, key)| (&posed.prompt[..], *key)).collect();
        let mut all = self.sample(learner, prompts, draws, grade)?;
        if let Some(judge) = &self.judge {
            self.meter.grading.time(|| settle(all.iter_mut().flat_map(|attempts| &mut attempts.grades), judge))?;
        }
        for attempts in &mut all {
            attempts.group.rewards = attempts.grades.iter().map(|grade| grade.score).collect();
        }
        Ok(all)
    }
}

fn invalid(why: &str) -> Rejection {
    Rejection::Invalid(why.into())
}

/// A policy's likeliest replies. A chat that is too long gets none.
struct LocalChat<'a, D> {
    rollout: &'a Rollout<'a, D>,
    policy: &'a Policy,
}

impl<D: Domain> Chat for LocalChat<'_, D> {
    fn replies(&self, chats: &[&[Message]]) -> Result<Vec<Option<Reply>>> {
        let prompts = chats.iter().map(|chat| self.rollout.encode(chat)).collect::<Result<Vec<_>>>()?;
        let fitting = prompts.iter().flatten().map(|prompt| (&prompt[..], Key(0))).collect();
        let likeliest = Draws { count: 1, temperature: 0.0, trained_next: false };
        let mut replies =
            self.rollout.sample(self.policy, fitting, likeliest, |_, written| Ok(written))?.into_iter().flatten();
        Ok(prompts
            .iter()
            .map(|prompt| {
                prompt
                    .as_ref()
                    .and_then(|_| replies.next())
                    .map(|(trace, text)| Reply { text, complete: trace.stopped })
            })
            .collect())
    }
}
