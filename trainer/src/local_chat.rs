//! A policy as something to chat with, where nothing trains on its replies.

use crate::{config, meter::Meter};
use anyhow::Result;
use stretch_domains::{Chat, Message, Reply};
use stretch_model::{ChatTokenizer, Policy, Request, Sampling};

pub fn turns(messages: &[Message]) -> Vec<(&str, &str)> {
    messages.iter().map(|message| (&*message.role, &*message.content)).collect()
}

pub struct LocalChat<'a> {
    pub policy: &'a Policy,
    pub tokenizer: &'a ChatTokenizer,
    pub limits: config::Sampling,
    pub meter: &'a Meter,
    /// False for the seller and the auditor: `sampling.thinking` is the policy's.
    pub may_think: bool,
}

impl LocalChat<'_> {
    /// A seller that is cut off leaves its dialogue unscored, so it is not held to a terse Learner's limit.
    pub fn for_seller(self, config: &config::Config) -> Self {
        let (temperature, max_new_tokens) = (config.seller.temperature, self.limits.max_new_tokens.max(128));
        Self { limits: config::Sampling { temperature, max_new_tokens, ..self.limits }, ..self }
    }
}

impl Chat for LocalChat<'_> {
    /// A chat that is too long gets no reply.
    fn replies(&self, chats: &[(Vec<Message>, u64)]) -> Result<Vec<Option<Reply>>> {
        let (mut places, mut requests) = (Vec::new(), Vec::new());
        for (place, (chat, key)) in chats.iter().enumerate() {
            let mut turns = turns(chat);
            // A reply that is begun, if only with nothing, does not think.
            if !self.may_think && chat.last().is_none_or(|last| last.role != Message::PREFILL) {
                turns.push((Message::PREFILL, ""));
            }
            let prompt = self.tokenizer.prompt(&turns)?;
            if prompt.len() <= self.limits.max_prompt_tokens {
                places.push(place);
                requests.push(Request { prompt, keys: vec![*key] });
            }
        }
        let sampling = Sampling {
            temperature: self.limits.temperature as f32,
            max_new_tokens: self.limits.max_new_tokens,
            stop_tokens: self.tokenizer.stop_tokens(),
            keep: false,
        };
        let traces = self.meter.sampling.time(|| self.policy.sample(&requests, &sampling))?;
        let mut replies = vec![None; chats.len()];
        for ((place, request), trace) in places.into_iter().zip(&requests).zip(traces.into_iter().flatten()) {
            self.meter.count(trace.ids.len());
            replies[place] = Some(Reply {
                text: self.tokenizer.reply(&request.prompt, &trace.ids)?,
                complete: trace.stopped || self.tokenizer.yields_to_user(&trace.ids)?,
            });
        }
        Ok(replies)
    }
}
