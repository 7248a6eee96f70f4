//! A run's endpoints. The first rank makes the calls of all, so one ledger holds them and each limit holds for the run.

use crate::{
    config::{Config, DomainName, Scaffolder},
    ranks::Ranks,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path, sync::Arc};
use stretch_domains::{
    Chat, Message, Reply,
    endpoint::{Endpoint, Settings, Usage},
    negotiation::Seller,
};

/// Asking it is an exchange: all ranks must ask at once, if only for nothing.
pub struct SharedEndpoint {
    ranks: Arc<Ranks>,
    /// On the first rank.
    endpoint: Option<Endpoint>,
}

impl Chat for SharedEndpoint {
    fn replies(&self, chats: &[(Vec<Message>, u64)]) -> Result<Vec<Option<Reply>>> {
        let all = self.ranks.gather(&chats.to_vec())?;
        let replies =
            self.ranks.broadcast(|| self.endpoint.as_ref().context("it is not open")?.replies(&all.concat()))?;
        Ok(replies.into_iter().skip(all[..self.ranks.rank].iter().map(Vec::len).sum()).take(chats.len()).collect())
    }
}

pub struct Endpoints {
    pub judge: Option<SharedEndpoint>,
    pub seller: Option<SharedEndpoint>,
    pub scaffolder: Option<SharedEndpoint>,
}

fn in_use(config: &Config) -> [Option<(&'static str, Settings)>; 3] {
    let has_seller = config.domain == DomainName::Negotiation && config.negotiation.seller == Seller::Endpoint;
    [
        config.judge.is_set().then(|| ("judge", config.judge.clone())),
        has_seller.then(|| ("seller", config.seller.clone())),
        (config.stretch.scaffolder == Scaffolder::External).then(|| ("scaffolder", config.external_scaffolder())),
    ]
}

impl Endpoints {
    pub fn check_keys(config: &Config) -> Result<()> {
        in_use(config).into_iter().flatten().try_for_each(|(name, settings)| settings.key(name).map(drop))
    }

    /// Their ledgers go in `folder`.
    pub fn open(config: &Config, folder: &Path, ranks: &Arc<Ranks>) -> Result<Self> {
        let open = |(name, settings)| {
            let open = || Endpoint::open(name, &settings, &folder.join(format!("{name}.jsonl")));
            anyhow::Ok(SharedEndpoint { ranks: ranks.clone(), endpoint: ranks.is_first().then(open).transpose()? })
        };
        let [judge, seller, scaffolder] = in_use(config).map(|used| used.map(open).transpose());
        Ok(Self { judge: judge?, seller: seller?, scaffolder: scaffolder? })
    }

    fn usages(&self) -> [(&'static str, Option<Usage>); 3] {
        let all = [("judge", &self.judge), ("seller", &self.seller), ("scaffolder", &self.scaffolder)];
        all.map(|(name, used)| (name, used.as_ref().and_then(|used| used.endpoint.as_ref()).map(Endpoint::usage)))
    }

    /// So far, for each endpoint in use.
    pub fn calls(&self) -> BTreeMap<&'static str, u64> {
        self.usages().into_iter().filter_map(|(name, usage)| Some((name, usage?.calls))).collect()
    }

    pub fn usage(&self) -> Value {
        Value::Object(self.usages().into_iter().map(|(name, usage)| (name.into(), json!(usage))).collect())
    }
}
