//! A run's endpoints. The first rank makes the calls of all, so one ledger holds them and each limit holds for the run.

use crate::ranks::Ranks;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path, sync::Arc};
use stretch_domains::{
    Chat, Prompt, Reply,
    endpoint::{Endpoint, Settings, Usage},
};

/// Asking it is an exchange: all ranks must ask at once, if only for nothing.
pub struct SharedEndpoint {
    ranks: Arc<Ranks>,
    /// On the first rank.
    endpoint: Option<Endpoint>,
}

impl SharedEndpoint {
    /// In a run of one rank, any thread may ask it at any time.
    pub fn unshared(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref().filter(|_| self.ranks.size == 1)
    }

    fn usage(&self) -> Option<Usage> {
        self.endpoint.as_ref().map(Endpoint::usage)
    }
}

impl Chat for SharedEndpoint {
    fn replies(&self, chats: &[(Prompt, u64)]) -> Result<Vec<Option<Reply>>> {
        let chats_by_rank = self.ranks.gather(&chats.to_vec())?;
        let all_replies = self.ranks.broadcast(|| {
            let endpoint = self.endpoint.as_ref().context("it is not open")?;
            endpoint.replies(&chats_by_rank.concat())
        })?;
        let of_earlier_ranks = chats_by_rank[..self.ranks.rank].iter().map(Vec::len).sum();
        Ok(all_replies.into_iter().skip(of_earlier_ranks).take(chats.len()).collect())
    }
}

/// Each is `None` unless the run uses it.
pub struct Endpoints<E = SharedEndpoint> {
    pub judge: Option<E>,
    pub seller: Option<E>,
    pub scaffolder: Option<E>,
}

impl<E> Endpoints<E> {
    fn by_name(&self) -> [(&'static str, Option<&E>); 3] {
        [("judge", self.judge.as_ref()), ("seller", self.seller.as_ref()), ("scaffolder", self.scaffolder.as_ref())]
    }
}

impl Endpoints<Settings> {
    pub fn check_keys(&self) -> Result<()> {
        for (name, settings) in self.by_name() {
            if let Some(settings) = settings {
                settings.key(name)?;
            }
        }
        Ok(())
    }

    /// Their ledgers go in `folder`.
    pub fn open(&self, folder: &Path, ranks: &Arc<Ranks>) -> Result<Endpoints> {
        let open = |name: &str, settings: &Option<Settings>| {
            let Some(settings) = settings else { return anyhow::Ok(None) };
            let ledger = folder.join(format!("{name}.jsonl"));
            let mut endpoint = if ranks.is_first() { Some(Endpoint::open(name, settings, &ledger)?) } else { None };
            endpoint.iter_mut().for_each(|endpoint| endpoint.reads_the_policy = name != "scaffolder");
            Ok(Some(SharedEndpoint { ranks: ranks.clone(), endpoint }))
        };
        Ok(Endpoints {
            judge: open("judge", &self.judge)?,
            seller: open("seller", &self.seller)?,
            scaffolder: open("scaffolder", &self.scaffolder)?,
        })
    }
}

impl Endpoints {
    /// So far, for each endpoint in use.
    pub fn calls(&self) -> BTreeMap<&'static str, u64> {
        self.by_name().into_iter().filter_map(|(name, endpoint)| Some((name, endpoint?.usage()?.calls))).collect()
    }

    pub fn usage(&self) -> Value {
        let mut usage = json!({});
        for (name, endpoint) in self.by_name() {
            usage[name] = json!(endpoint.and_then(SharedEndpoint::usage));
        }
        usage
    }
}
