//! Makes a stage's calls: all endpoints at once, and beside them the local players in turn.

use super::{
    file::DuelFile,
    local::LocalHost,
    player::{Kind, Local},
};
use crate::support::{progress::Bar, signals::check_interrupt};
use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use std::{
    collections::BTreeMap,
    panic,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};
use stretch_arena::{Call, Host};
use stretch_domains::{Prompt, Reply, data::sha256, endpoint::Endpoint};

/// Takes a call's place in its stage, and its reply.
type Done<'a> = &'a (dyn Fn(usize, &Reply) -> Result<()> + Sync);

/// One player's calls in a stage.
#[derive(Default)]
struct Share {
    /// Of each chat, among the stage's calls.
    places: Vec<usize>,
    /// Each with its call's key.
    chats: Vec<(Prompt, u64)>,
}

struct LocalShare<'a> {
    name: &'a str,
    player: &'a Local,
    share: Share,
}

/// What the threads of one stage have in common.
struct Stage<'a> {
    calls: &'a [Call<'a>],
    done: Done<'a>,
    bar: Bar,
    failed: &'a AtomicUsize,
}

impl Stage<'_> {
    fn share_of(&self, player: &str) -> Share {
        let mut share = Share::default();
        for (place, call) in self.calls.iter().enumerate() {
            if call.player == player {
                share.places.push(place);
                share.chats.push((call.chat.clone(), call.key));
            }
        }
        share
    }

    fn finish(&self, place: usize, reply: Option<Reply>) -> Result<()> {
        self.bar.step(self.calls[place].player);
        match reply {
            Some(reply) => (self.done)(place, &reply),
            None => {
                self.failed.fetch_add(1, Relaxed);
                Ok(())
            }
        }
    }

    fn ask_endpoint(&self, name: &str, endpoint: &Endpoint) -> Result<()> {
        let share = self.share_of(name);
        endpoint.reply_to_each(&share.chats, &|place_in_share, reply| {
            self.finish(share.places[place_in_share], reply)?;
            check_interrupt()
        })
    }
}

pub struct Players<'a> {
    file: &'a DuelFile,
    endpoints: BTreeMap<&'a str, Endpoint>,
    local_host: LocalHost<'a>,
    failed: AtomicUsize,
}

impl<'a> Players<'a> {
    pub fn check_keys(file: &DuelFile) -> Result<()> {
        for player in &file.players {
            if let Kind::Endpoint(settings) = &player.kind {
                settings.key(&player.name)?;
            }
        }
        Ok(())
    }

    pub fn open(file: &'a DuelFile, ledgers: &Path) -> Result<Self> {
        let mut endpoints = BTreeMap::new();
        for player in &file.players {
            if let Kind::Endpoint(settings) = &player.kind {
                // A name may hold any character.
                let hash = sha256(&player.name);
                let ledger = ledgers.join(format!("{}.jsonl", &hash[..16]));
                let endpoint = Endpoint::open(&player.name, settings, &ledger)?;
                endpoints.insert(player.name.as_str(), endpoint);
            }
        }
        Ok(Self { file, endpoints, local_host: LocalHost::new(file), failed: AtomicUsize::new(0) })
    }

    /// By endpoint.
    pub fn usage(&self) -> Value {
        let mut usage = Map::new();
        for (name, endpoint) in &self.endpoints {
            usage.insert(name.to_string(), json!(endpoint.usage()));
        }
        Value::Object(usage)
    }

    pub fn failed_calls(&self) -> usize {
        self.failed.load(Relaxed)
    }

    /// Of those that have calls, grouped by backbone so that each is loaded once.
    fn local_shares(&self, stage: &Stage) -> Vec<LocalShare<'a>> {
        let mut shares = Vec::new();
        for player in &self.file.players {
            let Kind::Local(local) = &player.kind else { continue };
            let share = stage.share_of(&player.name);
            if !share.places.is_empty() {
                shares.push(LocalShare { name: &player.name, player: local, share });
            }
        }
        shares.sort_by_key(|local| local.player.model.source.name());
        shares
    }

    fn ask_locals(&self, stage: &Stage) -> Result<()> {
        for LocalShare { name, player, share } in self.local_shares(stage) {
            let done = |place_in_share: usize, reply: Option<Reply>| stage.finish(share.places[place_in_share], reply);
            self.local_host.reply_to_each(player, &share.chats, &done).with_context(|| format!("player `{name}`"))?;
        }
        Ok(())
    }
}

impl Host for Players<'_> {
    fn ask(&self, stage_name: &str, calls: &[Call], done: Done) -> Result<()> {
        let bar = Bar::new(stage_name, 0, calls.len());
        let stage = &Stage { calls, done, bar, failed: &self.failed };
        thread::scope(|scope| -> Result<()> {
            let mut callers = Vec::new();
            for (name, endpoint) in &self.endpoints {
                callers.push(scope.spawn(move || stage.ask_endpoint(name, endpoint)));
            }
            self.ask_locals(stage)?;
            for caller in callers {
                match caller.join() {
                    Ok(result) => result?,
                    Err(payload) => panic::resume_unwind(payload),
                }
            }
            Ok(())
        })
    }
}
