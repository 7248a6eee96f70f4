//! From a run's settings to its domain and its endpoints.

use crate::{
    config::{Config, DomainName, Scaffolder},
    overlap,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};
use stretch_domains::{
    Domain,
    data::{locate, read_listings, read_problems},
    endpoint::{Endpoint, Settings},
    negotiation::{Negotiation, Seller},
    or::{OperationsResearch, Verifier},
    sandbox::Sandbox,
};

pub enum Task {
    Or(Box<OperationsResearch>),
    Negotiation(Negotiation),
}

impl Task {
    /// With the given contexts as they were read. `stored` is a resumed run's own copy of them.
    pub fn new(config: &Config, stored: Option<PathBuf>) -> Result<(Self, Vec<Value>)> {
        let find = || stored.map_or_else(|| locate(&config.contexts, config.domain.name()), Ok);
        let file = (!config.contexts.is_empty()).then(find).transpose()?;
        if let Some(file) = file.as_deref().filter(|file| file.is_file() || file.is_dir()) {
            overlap::warn_about_contexts(config.domain, file)?;
        }
        match config.domain {
            DomainName::Or => {
                let given = file.map_or(Ok(Vec::new()), |file| read_problems(&file, &[]))?;
                let gradable = config.stretch.scaffolder != Scaffolder::None
                    || [Verifier::Judge, Verifier::Consensus].contains(&config.or.verifier)
                    || given.is_empty()
                    || given.iter().any(|problem| problem.optimum().is_some());
                ensure!(gradable, "without a Scaffolder the contexts need answers, and {} has none", config.contexts);
                let contexts = given.iter().map(|problem| json!(problem)).collect();
                let domain = OperationsResearch::new(config.or.clone(), given, Sandbox::new(config.sandbox.clone()))?;
                Ok((Self::Or(Box::new(domain)), contexts))
            }
            DomainName::Negotiation => {
                let given = file.map_or(Ok(Vec::new()), |file| read_listings(&file, &[]))?;
                let contexts = given.iter().map(|listing| json!(listing)).collect();
                Ok((
                    Self::Negotiation(Negotiation::new(config.negotiation.clone(), given, config.judge.is_set())),
                    contexts,
                ))
            }
        }
    }

    pub fn epoch_size(&self) -> usize {
        match self {
            Self::Or(domain) => domain.epoch_size(),
            Self::Negotiation(domain) => domain.epoch_size(),
        }
    }
}

pub struct Endpoints {
    pub judge: Option<Endpoint>,
    pub seller: Option<Endpoint>,
    pub scaffolder: Option<Endpoint>,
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
    pub fn open(config: &Config, folder: &Path) -> Result<Self> {
        let open = |(name, settings)| Endpoint::open(name, &settings, &folder.join(format!("{name}.jsonl")));
        let [judge, seller, scaffolder] = in_use(config).map(|used| used.map(open).transpose());
        Ok(Self { judge: judge?, seller: seller?, scaffolder: scaffolder? })
    }

    /// So far, for each endpoint in use.
    pub fn calls(&self) -> BTreeMap<&'static str, u64> {
        let all = [("judge", &self.judge), ("seller", &self.seller), ("scaffolder", &self.scaffolder)];
        all.into_iter().filter_map(|(name, used)| Some((name, used.as_ref()?.usage().calls))).collect()
    }

    pub fn usage(&self) -> Value {
        let [judge, seller, scaffolder] =
            [&self.judge, &self.seller, &self.scaffolder].map(|used| used.as_ref().map(Endpoint::usage));
        json!({"judge": judge, "seller": seller, "scaffolder": scaffolder})
    }
}
