//! Questions for contexts, from whoever writes them, checked for validity and audited.

use crate::{
    endpoints::SharedEndpoint,
    keys::Key,
    rollout::{Draws, Posed, Rollout},
};
use anyhow::Result;
use rayon::prelude::*;
use stretch_domains::{AuditBy, Chat, Domain, Question, Rejection, Reply, audit, for_grading};
use stretch_model::{Policy, Request, Trace};

#[derive(Clone, Copy)]
pub enum Author<'a> {
    Policy(&'a Policy),
    /// The policy's backbone is the auditor if there is no judge.
    Endpoint(&'a SharedEndpoint, &'a Policy),
    Chance,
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
    /// Empty where no policy wrote it.
    pub trace: Trace,
    pub text: String,
    pub posed: Result<Posed<D>, Rejection>,
    /// Whether the auditor passed it, if it was asked.
    pub audit: Option<bool>,
}

impl<D: Domain> Proposal<D> {
    pub fn unwritten(posed: Result<Posed<D>, Rejection>) -> Self {
        Self { trace: Trace::default(), text: String::new(), posed, audit: None }
    }
}

impl<D: Domain> Rollout<'_, D> {
    /// `draws.count` questions for each context.
    pub fn propose(&self, author: Author, seats: &[&Seat<D>], draws: Draws, key: Key) -> Result<Vec<Vec<Proposal<D>>>> {
        let keys = |seat: &Seat<D>| (0..draws.count).map(|index| key.at(seat.index).at(index).0).collect::<Vec<_>>();
        let (mut proposals, policy) = match author {
            Author::Chance => {
                let draw = |seat: &&Seat<D>| keys(seat).into_par_iter().map(|key| self.random(seat, key)).collect();
                return self.meter.grading.time(|| seats.par_iter().map(draw).collect());
            }
            Author::Policy(policy) => {
                let requests: Vec<_> =
                    seats.iter().map(|seat| Request { prompt: seat.prompt.clone(), keys: keys(seat) }).collect();
                let opening = self.opening();
                let read = |place: usize, written: Vec<(Trace, String)>| {
                    let read = |(trace, text)| self.read(&seats[place].context, trace, format!("{opening}{text}"));
                    written.into_par_iter().map(read).collect()
                };
                (self.sample(policy, &requests, draws, read)?, policy)
            }
            Author::Endpoint(endpoint, policy) => {
                let with_prompt = |seat: &&Seat<D>| {
                    let prompt = self.domain.outsider_prompt(&seat.context);
                    keys(seat).into_iter().map(move |key| (prompt.clone(), key))
                };
                let chats: Vec<_> = seats.iter().flat_map(with_prompt).collect();
                let replies = self.meter.sampling.time(|| endpoint.replies(&chats))?;
                let read = |(seat, replies): (&&Seat<D>, &[Option<Reply>])| {
                    replies.iter().map(|reply| self.read_reply(seat, reply)).collect()
                };
                let all = seats.par_iter().zip(replies.par_chunks(draws.count));
                (self.meter.grading.time(|| all.map(read).collect::<Result<Vec<Vec<_>>>>())?, policy)
            }
        };
        self.audit(&policy.with_adapter(None)?, proposals.iter_mut().flatten())?;
        Ok(proposals)
    }

    fn fitted(&self, question: Result<Question<D::Truth>, Rejection>) -> Result<Result<Posed<D>, Rejection>> {
        let too_long = || Rejection::Invalid("it is longer than sampling.max_prompt_tokens".into());
        Ok(match question {
            Ok(question) => self.fit(question)?.ok_or_else(too_long),
            Err(rejection) => Err(rejection),
        })
    }

    pub fn read(&self, context: &D::Context, trace: Trace, text: String) -> Result<Proposal<D>> {
        let question = self.domain.validate(context, for_grading(self.domain, &text))?;
        Ok(Proposal { posed: self.fitted(question)?, trace, text, audit: None })
    }

    fn read_reply(&self, seat: &Seat<D>, reply: &Option<Reply>) -> Result<Proposal<D>> {
        match reply {
            Some(reply) => self.read(&seat.context, Trace::default(), reply.text.clone()),
            None => Ok(Proposal::unwritten(Err(Rejection::Unscored("the endpoint gave no reply".into())))),
        }
    }

    fn random(&self, seat: &Seat<D>, key: u64) -> Result<Proposal<D>> {
        let question = self.domain.random_question(&seat.context, key)?;
        Ok(Proposal::unwritten(self.fitted(question.ok_or_else(|| Rejection::Invalid("it cannot be graded".into())))?))
    }

    pub fn audit<'p>(&self, backbone: &Policy, proposals: impl Iterator<Item = &'p mut Proposal<D>>) -> Result<()>
    where
        D: 'p,
    {
        let audited: Vec<_> =
            proposals.filter(|p| p.posed.as_ref().is_ok_and(|posed| posed.question.audit.is_some())).collect();
        let questions: Vec<_> =
            audited.iter().flat_map(|proposal| &proposal.posed).map(|posed| &posed.question).collect();
        let rejections = match &self.endpoints.judge {
            Some(judge) => self.meter.grading.time(|| audit(self.domain, &questions, judge, AuditBy::Verdict)),
            None => audit(self.domain, &questions, &self.local_chat(backbone), AuditBy::Restatement),
        }?;
        for (proposal, rejection) in audited.into_iter().zip(rejections) {
            proposal.audit = (!matches!(rejection, Some(Rejection::Unscored(_)))).then_some(rejection.is_none());
            if let Some(rejection) = rejection {
                proposal.posed = Err(rejection);
            }
        }
        Ok(())
    }
}
