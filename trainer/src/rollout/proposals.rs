//! Questions for contexts, from whoever writes them, checked for validity and audited.

use super::{
    endpoints::SharedEndpoint,
    sampling::{Draws, EncodedQuestion, Rollout},
};
use crate::support::stage::Stage;
use anyhow::Result;
use rayon::prelude::*;
use stretch_domains::{Ask, AuditBy, Chat, Domain, Message, Question, Reader, Rejection, Reply, audit, for_grading};
use stretch_model::{Policy, Request, Retain, Trace};

#[derive(Clone, Copy)]
pub enum Author<'a> {
    Policy(&'a Policy),
    /// The policy's backbone is the auditor if there is no judge.
    Endpoint(&'a SharedEndpoint, &'a Policy),
    Chance,
}

/// A context that fits the model.
pub struct EncodedContext<D: Domain> {
    /// Its place in the epoch.
    pub index: usize,
    pub context: D::Context,
    pub ask: Option<Ask>,
    /// The curriculum's kinds, in its order. Random questions share no prompt, so they take these in turn.
    kinds: Vec<String>,
    /// The Scaffolder's prompt, where that is an endpoint.
    outsider_prompt: Vec<Message>,
    /// The Scaffolder's prompt. It is empty for a context that still lacks its base model.
    pub prompt: Vec<u32>,
}

impl<D: Domain> EncodedContext<D> {
    /// Nothing that was added to it could be checked, so it is only posed as it stands.
    pub fn is_bare_only(&self) -> bool {
        self.prompt.is_empty()
    }
}

/// A context, and a key for each question that is wanted for it.
pub struct Order<'a, D: Domain> {
    pub encoded: &'a EncodedContext<D>,
    pub keys: Vec<u64>,
}

/// One try at a question for a context.
pub struct Proposal<D: Domain> {
    /// Empty where no policy wrote it.
    pub trace: Trace,
    pub text: String,
    pub question: Result<EncodedQuestion<D>, Rejection>,
    /// Whether the auditor passed it, if it was asked.
    pub audit: Option<bool>,
    /// It is the context as it stands.
    pub is_bare: bool,
    /// Why the text was invalid, if `question` is what the solver made of it.
    pub mended: Option<String>,
}

impl<D: Domain> Proposal<D> {
    fn unwritten(question: Result<EncodedQuestion<D>, Rejection>) -> Self {
        Self { trace: Trace::default(), text: String::new(), question, audit: None, is_bare: false, mended: None }
    }

    pub fn is_valid(&self) -> bool {
        self.question.is_ok()
    }

    fn question_to_audit(&self) -> Option<&Question<D::Truth>> {
        let question = &self.question.as_ref().ok()?.question;
        question.audit.is_some().then_some(question)
    }

    fn take_audit(&mut self, rejection: Option<Rejection>) {
        self.audit = match rejection {
            None => Some(true),
            Some(Rejection::Invalid(_)) => Some(false),
            Some(Rejection::Unscored(_)) => None,
        };
        if let Some(rejection) = rejection {
            self.question = Err(rejection);
        }
    }
}

impl<D: Domain> Rollout<'_, D> {
    /// What is written for the Scaffolder at the start of its reply. That would keep it from thinking.
    fn opening(&self) -> String {
        if self.tokenizer.thinks() { String::new() } else { self.domain.opening() }
    }

    /// With the first of `asks` that the context allows, if any.
    pub fn encode_context(
        &self,
        index: usize,
        context: D::Context,
        asks: &[Ask],
        key: u64,
    ) -> Result<Option<EncodedContext<D>>> {
        let (ask, mut chat) = self.first_allowed(&context, asks, key)?;
        if chat.is_empty() && self.domain.modeller().is_some() {
            return self.encode_bare_only(index, context);
        }
        let outsider_prompt = match &ask {
            _ if self.endpoints.scaffolder.is_none() => Vec::new(),
            Some(ask) => self.domain.asking_prompt(&context, ask, Reader::Outsider, key)?.unwrap_or(chat.clone()),
            None => self.domain.outsider_prompt(&context),
        };
        let opening = self.opening();
        if !opening.is_empty() {
            chat.push(Message::new(Message::PREFILL, opening));
        }
        let kinds = asks.iter().filter_map(Ask::kind).map(String::from).collect();
        Ok(self.encode(&chat)?.map(|prompt| EncodedContext { index, context, ask, kinds, outsider_prompt, prompt }))
    }

    fn encode_bare_only(&self, index: usize, context: D::Context) -> Result<Option<EncodedContext<D>>> {
        let can_be_posed = self.pose_bare(&context)?.is_some();
        Ok(can_be_posed.then(|| EncodedContext {
            index,
            context,
            ask: None,
            kinds: Vec::new(),
            outsider_prompt: Vec::new(),
            prompt: Vec::new(),
        }))
    }

    fn first_allowed(&self, context: &D::Context, asks: &[Ask], key: u64) -> Result<(Option<Ask>, Vec<Message>)> {
        for ask in asks {
            if let Some(chat) = self.domain.asking_prompt(context, ask, Reader::Policy, key)? {
                return Ok((Some(ask.clone()), chat));
            }
        }
        Ok((None, self.domain.scaffolder_prompt(context)))
    }

    /// The questions of each order.
    pub fn propose(&self, author: Author, orders: &[Order<D>], retain: Retain) -> Result<Vec<Vec<Proposal<D>>>> {
        let (mut proposals, auditor) = match author {
            Author::Chance => return self.meter.grading.time(|| self.draw_at_random(orders)),
            Author::Policy(policy) => (self.ask_policy(policy, orders, retain)?, policy),
            Author::Endpoint(endpoint, policy) => (self.ask_endpoint(endpoint, orders)?, policy),
        };
        self.audit(&auditor.with_adapter(None)?, proposals.iter_mut().flatten())?;
        Ok(proposals)
    }

    fn draw_at_random(&self, orders: &[Order<D>]) -> Result<Vec<Vec<Proposal<D>>>> {
        let draw = |encoded: &EncodedContext<D>, (place, key): (usize, &u64)| {
            let question = self.random_question(encoded, place, *key)?;
            let question = question.ok_or_else(|| Rejection::Invalid("it cannot be graded".into()));
            Ok(Proposal::unwritten(self.encode_or_reject(question)?))
        };
        let draw_all =
            |order: &Order<D>| order.keys.par_iter().enumerate().map(|key| draw(order.encoded, key)).collect();
        orders.par_iter().map(draw_all).collect()
    }

    /// Of the context's kind at `place`, or of the next one that the domain can draw.
    fn random_question(
        &self,
        encoded: &EncodedContext<D>,
        place: usize,
        key: u64,
    ) -> Result<Option<Question<D::Truth>>> {
        for kind in encoded.kinds.iter().cycle().skip(place).take(encoded.kinds.len()) {
            if let Some(question) = self.domain.random_question_of(kind, &encoded.context, key)? {
                return Ok(Ask::Kind(kind.clone()).hold_to(question, &self.kinds).ok());
            }
        }
        self.domain.random_question(&encoded.context, key)
    }

    fn ask_policy(&self, policy: &Policy, orders: &[Order<D>], retain: Retain) -> Result<Vec<Vec<Proposal<D>>>> {
        let _stage = Stage::begin("questions");
        let request = |order: &Order<D>| Request::new(order.encoded.prompt.clone(), order.keys.clone());
        let requests: Vec<_> = orders.iter().map(request).collect();
        let opening = self.opening();
        self.sample(policy, &requests, Draws { retain, ..self.draws(1) }, |place, replies| {
            let encoded = orders[place].encoded;
            let validate = |(trace, text)| {
                self.validate(&encoded.context, encoded.ask.as_ref(), trace, format!("{opening}{text}"))
            };
            replies.into_par_iter().map(validate).collect()
        })
    }

    fn ask_endpoint(&self, endpoint: &SharedEndpoint, orders: &[Order<D>]) -> Result<Vec<Vec<Proposal<D>>>> {
        let _stage = Stage::begin("questions from the endpoint");
        let mut chats = Vec::new();
        for order in orders {
            chats.extend(order.keys.iter().map(|key| (order.encoded.outsider_prompt.clone(), *key)));
        }
        let mut replies = self.meter.sampling.time(|| endpoint.replies(&chats))?.into_iter();
        let by_order: Vec<Vec<_>> =
            orders.iter().map(|order| replies.by_ref().take(order.keys.len()).collect()).collect();
        let validate = |encoded: &EncodedContext<D>, reply: Option<Reply>| match reply {
            Some(reply) => self.validate(&encoded.context, encoded.ask.as_ref(), Trace::default(), reply.text),
            None => Ok(Proposal::unwritten(Err(Rejection::Unscored("the endpoint gave no reply".into())))),
        };
        let validate_all = |(order, replies): (&Order<D>, Vec<Option<Reply>>)| {
            replies.into_iter().map(|reply| validate(order.encoded, reply)).collect()
        };
        self.meter.grading.time(|| orders.par_iter().zip(by_order).map(validate_all).collect())
    }

    /// The context as its own question, if that can be graded and fits the model.
    pub fn pose_bare(&self, context: &D::Context) -> Result<Option<Proposal<D>>> {
        let Some(question) = self.domain.bare(context)? else { return Ok(None) };
        let encoded = self.encode_question(question)?;
        Ok(encoded.map(|encoded| Proposal { is_bare: true, ..Proposal::unwritten(Ok(encoded)) }))
    }

    /// What the domain makes of a Scaffolder's text, before any audit.
    pub fn validate(&self, context: &D::Context, ask: Option<&Ask>, trace: Trace, text: String) -> Result<Proposal<D>> {
        let question = self.domain.validate(context, for_grading(self.domain, &text))?;
        let question = question.and_then(|question| self.hold_to(ask, question));
        Ok(Proposal { trace, text, ..Proposal::unwritten(self.encode_or_reject(question)?) })
    }

    /// Gives an invalid proposal the question that the domain makes of it, if any.
    pub fn mend(&self, encoded: &EncodedContext<D>, proposal: &mut Proposal<D>) -> Result<()> {
        let Err(Rejection::Invalid(why)) = &proposal.question else { return Ok(()) };
        let Some(question) = self.domain.mend(&encoded.context, for_grading(self.domain, &proposal.text)) else {
            return Ok(());
        };
        if let Ok(question) = self.encode_or_reject(self.hold_to(encoded.ask.as_ref(), question))? {
            proposal.mended = Some(why.clone());
            proposal.question = Ok(question);
        }
        Ok(())
    }

    fn hold_to(&self, ask: Option<&Ask>, question: Question<D::Truth>) -> Result<Question<D::Truth>, Rejection> {
        match ask {
            Some(ask) => ask.hold_to(question, &self.kinds),
            None => Ok(question),
        }
    }

    fn encode_or_reject(
        &self,
        question: Result<Question<D::Truth>, Rejection>,
    ) -> Result<Result<EncodedQuestion<D>, Rejection>> {
        let too_long = || Rejection::Invalid("it is longer than sampling.max_prompt_tokens".into());
        Ok(match question {
            Ok(question) => self.encode_question(question)?.ok_or_else(too_long),
            Err(rejection) => Err(rejection),
        })
    }

    /// Rejects those that the judge, or else the backbone, does not pass.
    pub fn audit<'p>(&self, backbone: &Policy, proposals: impl Iterator<Item = &'p mut Proposal<D>>) -> Result<()>
    where
        D: 'p,
    {
        let audited: Vec<_> = proposals.filter(|proposal| proposal.question_to_audit().is_some()).collect();
        let questions: Vec<_> = audited.iter().filter_map(|proposal| proposal.question_to_audit()).collect();
        let _stage = Stage::begin("audit");
        let rejections = match &self.endpoints.judge {
            Some(judge) => self.meter.grading.time(|| audit(self.domain, &questions, judge, AuditBy::Verdict))?,
            None => audit(self.domain, &questions, &self.local_chat(backbone).for_auditor(), AuditBy::Restatement)?,
        };
        for (proposal, rejection) in audited.into_iter().zip(rejections) {
            proposal.take_audit(rejection);
        }
        Ok(())
    }
}
