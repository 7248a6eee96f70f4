//! Questions for contexts, from whoever writes them, checked for validity and audited.

use super::lineage::Lineage;
use crate::{
    rollout::{Draws, EncodedQuestion, Rollout, endpoints::SharedEndpoint},
    support::stage::Stage,
};
use anyhow::Result;
use rayon::prelude::*;
use stretch_domains::{
    Ask, Audit, AuditBy, Chat, Checked, Context, Domain, Prompt, Question, Reader, Rejection, Reply, audit,
};
use stretch_model::{Policy, Request, Retain, Trace};

#[derive(Clone, Copy)]
pub enum Author<'a> {
    Policy(&'a Policy),
    /// The policy's backbone is the auditor if there is no judge.
    Endpoint(&'a SharedEndpoint, &'a Policy),
    Chance,
}

/// A context that fits the model.
pub struct EncodedContext {
    pub lineage: Lineage,
    pub reader: Reader,
    pub context: Box<dyn Context>,
    pub ask: Option<Ask>,
    /// The curriculum's kinds, in its order. Random questions share no prompt, so they take these in turn.
    kinds: Vec<String>,
    /// The Scaffolder's prompt, where that is an endpoint.
    outsider_prompt: Prompt,
    /// The Scaffolder's prompt. It is empty for a context that still lacks its base model.
    pub prompt: Vec<u32>,
}

impl EncodedContext {
    /// Nothing that was added to it could be checked, so it is only posed as it stands.
    pub fn is_bare_only(&self) -> bool {
        self.prompt.is_empty()
    }
}

/// A context, and a key for each question that is wanted for it.
pub struct Order<'a> {
    pub encoded: &'a EncodedContext,
    pub keys: Vec<u64>,
}

/// One try at a question for a context.
pub struct Proposal {
    /// Empty where no policy wrote it.
    pub trace: Trace,
    pub text: String,
    pub question: Checked<EncodedQuestion>,
    /// Whether the auditor passed it, if it was asked.
    pub audit: Option<bool>,
    /// It is the context as it stands.
    pub is_bare: bool,
    /// Why the text was invalid, if `question` is what the solver made of it.
    pub mended: Option<String>,
}

impl Proposal {
    fn unwritten(question: Checked<EncodedQuestion>) -> Self {
        Self { trace: Trace::default(), text: String::new(), question, audit: None, is_bare: false, mended: None }
    }

    pub fn is_valid(&self) -> bool {
        self.question.is_ok()
    }

    fn due_audit(&self) -> Option<&Audit> {
        self.question.as_ref().ok()?.question.audit.as_ref()
    }

    fn take_audit(&mut self, outcome: Checked<()>) {
        self.audit = (!matches!(outcome, Err(Rejection::Unscored(_)))).then_some(outcome.is_ok());
        if let Err(rejection) = outcome {
            self.question = Err(rejection);
        }
    }
}

pub struct Proposer<'a> {
    pub rollout: &'a Rollout<'a>,
    pub domain: &'a dyn Domain,
    /// Those that a curriculum may ask for.
    pub kinds: Vec<String>,
}

impl<'a> Proposer<'a> {
    pub fn new(rollout: &'a Rollout<'a>, domain: &'a dyn Domain) -> Self {
        Self { rollout, domain, kinds: domain.kinds() }
    }

    /// What is written for the Scaffolder at the start of its reply. That would keep it from thinking.
    fn opening(&self) -> String {
        if self.rollout.tokenizer.thinks() { String::new() } else { self.domain.opening() }
    }

    /// With the first of `asks` that the context allows, if any.
    pub fn encode_context(
        &self,
        lineage: Lineage,
        context: Box<dyn Context>,
        reader: Reader,
        asks: &[Ask],
        key: u64,
    ) -> Result<Option<EncodedContext>> {
        let (ask, mut chat) = first_allowed(&*context, reader, asks, key)?;
        if chat.is_empty() && self.domain.modeller().is_some() {
            return self.encode_bare_only(lineage, context);
        }
        let outsider_prompt = match &ask {
            _ if self.rollout.endpoints.scaffolder.is_none() => Prompt::default(),
            Some(ask) => context.asking_prompt(ask, Reader::Outsider, key)?.unwrap_or(chat.clone()),
            None => context.prompt(Reader::Outsider),
        };
        let opening = self.opening();
        if !opening.is_empty() {
            chat.prefill = Some(opening);
        }
        let kinds = asks.iter().map(Ask::kind).map(String::from).collect();
        Ok(self.rollout.encode(&chat)?.map(|prompt| EncodedContext {
            lineage,
            reader,
            context,
            ask,
            kinds,
            outsider_prompt,
            prompt,
        }))
    }

    fn encode_bare_only(&self, lineage: Lineage, context: Box<dyn Context>) -> Result<Option<EncodedContext>> {
        let can_be_posed = self.pose_bare(&*context)?.is_some();
        Ok(can_be_posed.then(|| EncodedContext {
            lineage,
            reader: Reader::Policy,
            context,
            ask: None,
            kinds: Vec::new(),
            outsider_prompt: Prompt::default(),
            prompt: Vec::new(),
        }))
    }

    /// The questions of each order.
    pub fn propose(&self, author: Author, orders: &[Order], retain: Retain) -> Result<Vec<Vec<Proposal>>> {
        let (mut proposals, auditor) = match author {
            Author::Chance => return self.rollout.meter.grading.time(|| self.draw_at_random(orders)),
            Author::Policy(policy) => (self.ask_policy(policy, orders, retain)?, policy),
            Author::Endpoint(endpoint, policy) => (self.ask_endpoint(endpoint, orders)?, policy),
        };
        self.audit(&auditor.with_adapter(None)?, proposals.iter_mut().flatten())?;
        Ok(proposals)
    }

    fn draw_at_random(&self, orders: &[Order]) -> Result<Vec<Vec<Proposal>>> {
        let draw = |encoded: &EncodedContext, (place, key): (usize, &u64)| {
            let question = self.random_question(encoded, place, *key)?;
            let question = question.ok_or_else(|| Rejection::Invalid("it cannot be graded".into()));
            Ok(Proposal::unwritten(self.encode_or_reject(question)?))
        };
        let draw_all = |order: &Order| order.keys.par_iter().enumerate().map(|key| draw(order.encoded, key)).collect();
        orders.par_iter().map(draw_all).collect()
    }

    /// Of the context's kind at `place`, or of the next one that the domain can draw.
    fn random_question(&self, encoded: &EncodedContext, place: usize, key: u64) -> Result<Option<Question>> {
        for kind in encoded.kinds.iter().cycle().skip(place).take(encoded.kinds.len()) {
            if let Some(question) = encoded.context.random_question_of(kind, key)? {
                return Ok(Ask(kind.clone()).hold_to(question, &self.kinds).ok());
            }
        }
        encoded.context.random_question(key)
    }

    fn ask_policy(&self, policy: &Policy, orders: &[Order], retain: Retain) -> Result<Vec<Vec<Proposal>>> {
        let _stage = Stage::begin("questions");
        let request = |order: &Order| Request::new(order.encoded.prompt.clone(), order.keys.clone());
        let requests: Vec<_> = orders.iter().map(request).collect();
        let opening = self.opening();
        self.rollout.sample(policy, &requests, Draws { retain, ..self.rollout.draws(1) }, |place, replies| {
            let Order { encoded, keys } = &orders[place];
            let validate = |((trace, text), key): (_, &u64)| {
                let text = format!("{opening}{text}");
                Ok(Proposal { trace, ..self.validate(&*encoded.context, encoded.ask.as_ref(), text, *key)? })
            };
            replies.into_par_iter().zip(keys).map(validate).collect()
        })
    }

    fn ask_endpoint(&self, endpoint: &SharedEndpoint, orders: &[Order]) -> Result<Vec<Vec<Proposal>>> {
        let _stage = Stage::begin("questions from the endpoint");
        let mut chats = Vec::new();
        for order in orders {
            chats.extend(order.keys.iter().map(|key| (order.encoded.outsider_prompt.clone(), *key)));
        }
        let mut replies = self.rollout.meter.sampling.time(|| endpoint.replies(&chats))?.into_iter();
        let by_order: Vec<Vec<_>> =
            orders.iter().map(|order| replies.by_ref().take(order.keys.len()).collect()).collect();
        let validate = |encoded: &EncodedContext, reply: Option<Reply>, key| match reply {
            Some(reply) => self.validate(&*encoded.context, encoded.ask.as_ref(), reply.text, key),
            None => Ok(Proposal::unwritten(Err(Rejection::Unscored("the endpoint gave no reply".into())))),
        };
        let validate_all = |(order, replies): (&Order, Vec<Option<Reply>>)| {
            replies.into_iter().zip(&order.keys).map(|(reply, key)| validate(order.encoded, reply, *key)).collect()
        };
        self.rollout.meter.grading.time(|| orders.par_iter().zip(by_order).map(validate_all).collect())
    }

    /// The context as its own question, if that can be graded and fits the model.
    pub fn pose_bare(&self, context: &dyn Context) -> Result<Option<Proposal>> {
        let Some(question) = context.bare()? else { return Ok(None) };
        let encoded = self.rollout.encode_question(question)?;
        Ok(encoded.map(|encoded| Proposal { is_bare: true, ..Proposal::unwritten(Ok(encoded)) }))
    }

    /// What the domain makes of a Scaffolder's text, before any audit.
    pub fn validate(&self, context: &dyn Context, ask: Option<&Ask>, text: String, key: u64) -> Result<Proposal> {
        let question = context.validate_draw(context.heard(&text), key)?;
        let question = question.and_then(|question| self.hold_to(ask, question));
        Ok(Proposal { text, ..Proposal::unwritten(self.encode_or_reject(question)?) })
    }

    /// Gives an invalid proposal the question that the domain makes of it, if any.
    pub fn mend(&self, encoded: &EncodedContext, proposal: &mut Proposal) -> Result<()> {
        let Err(Rejection::Invalid(why)) = &proposal.question else { return Ok(()) };
        let Some(question) = encoded.context.mend(encoded.context.heard(&proposal.text)) else {
            return Ok(());
        };
        if let Ok(question) = self.encode_or_reject(self.hold_to(encoded.ask.as_ref(), question))? {
            proposal.mended = Some(why.clone());
            proposal.question = Ok(question);
        }
        Ok(())
    }

    fn hold_to(&self, ask: Option<&Ask>, question: Question) -> Checked<Question> {
        match ask {
            Some(ask) => ask.hold_to(question, &self.kinds),
            None => Ok(question),
        }
    }

    fn encode_or_reject(&self, question: Checked<Question>) -> Result<Checked<EncodedQuestion>> {
        let too_long = || Rejection::Invalid("it is longer than sampling.max_prompt_tokens".into());
        Ok(match question {
            Ok(question) => self.rollout.encode_question(question)?.ok_or_else(too_long),
            Err(rejection) => Err(rejection),
        })
    }

    /// Rejects those that the judge, or else the backbone, does not pass.
    pub fn audit<'p>(&self, backbone: &Policy, proposals: impl Iterator<Item = &'p mut Proposal>) -> Result<()> {
        let audited: Vec<_> = proposals.filter(|proposal| proposal.due_audit().is_some()).collect();
        let audits: Vec<_> = audited.iter().filter_map(|proposal| proposal.due_audit()).collect();
        let _stage = Stage::begin("audit");
        let outcomes = match &self.rollout.endpoints.judge {
            Some(judge) => self.rollout.meter.grading.time(|| audit(&audits, judge, AuditBy::Verdict))?,
            None => audit(&audits, &self.rollout.local_chat(backbone).for_auditor(), AuditBy::Restatement)?,
        };
        for (proposal, outcome) in audited.into_iter().zip(outcomes) {
            proposal.take_audit(outcome);
        }
        Ok(())
    }
}

fn first_allowed(context: &dyn Context, reader: Reader, asks: &[Ask], key: u64) -> Result<(Option<Ask>, Prompt)> {
    for ask in asks {
        if let Some(prompt) = context.asking_prompt(ask, reader, key)? {
            return Ok((Some(ask.clone()), prompt));
        }
    }
    Ok((None, context.prompt(reader)))
}
