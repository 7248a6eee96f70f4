//! Gets local players' replies, in batches, with one backbone in memory at a time.

use super::{file::DuelFile, player::Local};
use crate::{
    config::{Config, Sampling, defaults},
    rollout::{local_chat::LocalChat, meter::Meter},
    support::signals::check_interrupt,
};
use anyhow::Result;
use std::cell::RefCell;
use stretch_domains::{Chat, Prompt, Reply};
use stretch_model::{Policy, Retain, Workload};

const MAX_PROMPT_TOKENS: usize = 16_384;

/// Takes a chat's place, and its reply if it got one.
type Done<'a> = &'a dyn Fn(usize, Option<Reply>) -> Result<()>;

struct Backbone {
    name: String,
    base: Policy,
}

pub struct LocalHost<'a> {
    file: &'a DuelFile,
    /// The last one used, which the players on it share.
    loaded: RefCell<Option<Backbone>>,
}

impl<'a> LocalHost<'a> {
    pub fn new(file: &'a DuelFile) -> Self {
        Self { file, loaded: RefCell::default() }
    }

    fn limits(&self, player: &Local) -> Result<Sampling> {
        let max_new_tokens = player.max_tokens(self.file.problems);
        let room_for_prompt = player.model.architecture.max_positions.saturating_sub(max_new_tokens);
        let max_prompt_tokens = room_for_prompt.min(MAX_PROMPT_TOKENS);
        Ok(Sampling { temperature: player.temperature, max_new_tokens, max_prompt_tokens, ..defaults()?.sampling })
    }

    fn load_base(&self, player: &Local, limits: &Sampling) -> Result<Policy> {
        let config = Config {
            device: self.file.device,
            precision: self.file.precision,
            gpu: self.file.gpu.clone(),
            ..defaults()?
        };
        let work = Workload {
            prompt_tokens: limits.max_prompt_tokens,
            new_tokens: limits.max_new_tokens,
            prompts: self.file.device.replies_at_once(),
            ..Workload::default()
        };
        player.model.load_base(&player.tokenizer, &config, work)
    }

    fn policy(&self, player: &Local, limits: &Sampling) -> Result<Policy> {
        let name = player.model.source.name();
        // Another backbone is freed here, before this one is loaded.
        let reusable = self.loaded.take().filter(|backbone| backbone.name == name);
        let backbone = match reusable {
            Some(backbone) => backbone,
            None => Backbone { name, base: self.load_base(player, limits)? },
        };
        let policy = backbone.base.with_adapter(player.model.adapter.clone())?;
        *self.loaded.borrow_mut() = Some(backbone);
        Ok(policy)
    }

    pub fn reply_to_each(&self, player: &Local, chats: &[(Prompt, u64)], done: Done) -> Result<()> {
        let limits = self.limits(player)?;
        let policy = self.policy(player, &limits)?;
        let meter = Meter::default();
        let chat = LocalChat {
            policy: &policy,
            tokenizer: &player.tokenizer,
            limits,
            meter: &meter,
            may_think: true,
            retain: Retain::Nothing,
        };
        let at_once = self.file.device.replies_at_once();
        for (number, batch) in chats.chunks(at_once).enumerate() {
            check_interrupt()?;
            let replies = chat.replies(batch)?;
            for (place_in_batch, reply) in replies.into_iter().enumerate() {
                done(number * at_once + place_in_batch, reply)?;
            }
        }
        Ok(())
    }
}
