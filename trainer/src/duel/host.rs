//! Makes a stage's calls: all endpoints at once, and beside them the local players in turn, in batches.

use super::file::{DuelFile, Kind, Local};
use crate::{
    config::{Config, Sampling, defaults},
    exit::check_interrupt,
    local_chat::LocalChat,
    meter::Meter,
    progress::Bar,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};
use stretch_arena::{Call, Host};
use stretch_domains::{Chat, Message, Reply, data::sha256, endpoint::Endpoint};
use stretch_model::{Policy, Workload};

/// Local replies between two saves.
const BATCH: usize = 64;
const MAX_PROMPT_TOKENS: usize = 16_384;

type Done<'a> = &'a (dyn Fn(usize, Option<Reply>) -> Result<()> + Sync);

pub struct Players<'a> {
    file: &'a DuelFile,
    endpoints: BTreeMap<&'a str, Endpoint>,
    /// One backbone at a time, by name, which the players on it share.
    loaded: RefCell<Option<(String, Policy)>>,
    failed: AtomicUsize,
}

impl<'a> Players<'a> {
    pub fn check_keys(file: &DuelFile) -> Result<()> {
        file.players.iter().try_for_each(|player| match &player.kind {
            Kind::Endpoint(settings) => settings.key(&player.name).map(drop),
            Kind::Local(_) => Ok(()),
        })
    }

    pub fn open(file: &'a DuelFile, ledgers: &Path) -> Result<Self> {
        let mut endpoints = BTreeMap::new();
        for player in &file.players {
            if let Kind::Endpoint(settings) = &player.kind {
                // A name may hold any character.
                let ledger = ledgers.join(format!("{}.jsonl", &sha256(&player.name)[..16]));
                endpoints.insert(player.name.as_str(), Endpoint::open(&player.name, settings, &ledger)?);
            }
        }
        Ok(Self { file, endpoints, loaded: RefCell::default(), failed: AtomicUsize::new(0) })
    }

    pub fn usage(&self) -> Value {
        Value::Object(
            self.endpoints.iter().map(|(name, endpoint)| (name.to_string(), json!(endpoint.usage()))).collect(),
        )
    }

    pub fn failed_calls(&self) -> usize {
        self.failed.load(Relaxed)
    }

    fn ask_local(&self, local: &Local, chats: &[(Vec<Message>, u64)], done: Done) -> Result<()> {
        let (Local { model, tokenizer, temperature, .. }, file) = (local, self.file);
        let max_new_tokens = local.max_tokens(file.problems);
        let max_prompt_tokens = model.architecture.max_positions.saturating_sub(max_new_tokens).min(MAX_PROMPT_TOKENS);
        let mut loaded = self.loaded.borrow_mut();
        let base = match loaded.take().filter(|(name, _)| *name == model.source.name()) {
            Some((_, base)) => base,
            None => {
                let work = Workload {
                    prompt_tokens: max_prompt_tokens,
                    new_tokens: max_new_tokens,
                    prompts: BATCH,
                    ..Workload::default()
                };
                model.load_base(
                    tokenizer,
                    &Config { device: file.device, precision: file.precision, ..defaults()? },
                    work,
                )?
            }
        };
        let policy = &base.with_adapter(model.adapter.clone())?;
        *loaded = Some((model.source.name(), base));
        let limits = Sampling { temperature: *temperature, max_new_tokens, max_prompt_tokens, ..defaults()?.sampling };
        let chat = LocalChat { policy, tokenizer, limits, meter: &Meter::default(), may_think: true };
        for (batch, start) in chats.chunks(BATCH).zip((0..).step_by(BATCH)) {
            check_interrupt()?;
            (start..).zip(chat.replies(batch)?).try_for_each(|(place, reply)| done(place, reply))?;
        }
        Ok(())
    }
}

impl Host for Players<'_> {
    fn ask(&self, stage: &str, calls: &[Call], done: &(dyn Fn(usize, &Reply) -> Result<()> + Sync)) -> Result<()> {
        let (bar, failed) = (&Bar::new(stage, 0, calls.len()), &self.failed);
        let share_of = |name: &str| -> (Vec<_>, Vec<_>) {
            let own = calls.iter().enumerate().filter(|(_, call)| call.player == name);
            own.map(|(place, call)| (place, (call.chat.clone(), call.key))).unzip()
        };
        let finish = |place: usize, reply: Option<Reply>| {
            failed.fetch_add(usize::from(reply.is_none()), Relaxed);
            bar.step(calls[place].player);
            reply.iter().try_for_each(|reply| done(place, reply))
        };
        let mut locals: Vec<_> = self
            .file
            .players
            .iter()
            .filter_map(|player| match &player.kind {
                Kind::Local(local) => Some((local, share_of(&player.name), &player.name)),
                Kind::Endpoint(_) => None,
            })
            .filter(|(_, (places, _), _)| !places.is_empty())
            .collect();
        locals.sort_by_key(|(local, ..)| local.model.source.name());
        thread::scope(|scope| {
            let start = |(name, endpoint): (&&str, _)| {
                let (places, chats) = share_of(name);
                scope.spawn(move || {
                    Endpoint::reply_to_each(endpoint, &chats, &|own, reply| {
                        finish(places[own], reply).and(check_interrupt())
                    })
                })
            };
            let callers: Vec<_> = self.endpoints.iter().map(start).collect();
            locals.into_iter().try_for_each(|(local, (places, chats), name)| {
                self.ask_local(local, &chats, &|own, reply| finish(places[own], reply))
                    .with_context(|| format!("player `{name}`"))
            })?;
            callers
                .into_iter()
                .try_for_each(|caller| caller.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}
