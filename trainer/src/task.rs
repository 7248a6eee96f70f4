//! From a run's settings to its domain and its endpoints.

use crate::{
    config::{Config, DomainName, Scaffolder},
    overlap,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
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
                    || config.or.verifier == Verifier::Judge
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
}

fn in_use(config: &Config) -> [Option<(&'static str, &Settings)>; 2] {
    let has_seller = config.domain == DomainName::Negotiation && config.negotiation.seller == Seller::Endpoint;
    [config.judge.is_set().then_some(("judge", &config.judge)), has_seller.then_some(("seller", &config.seller))]
}

impl Endpoints {
    pub fn check_keys(config: &Config) -> Result<()> {
        in_use(config).into_iter().flatten().try_for_each(|(name, settings)| settings.key(name).map(drop))
    }

    /// Their ledgers go in `folder`.
    pub fn open(config: &Config, folder: &Path) -> Result<Self> {
        let open = |(name, settings)| Endpoint::open(name, settings, &folder.join(format!("{name}.jsonl")));
        let [judge, seller] = in_use(config).map(|used| used.map(open).transpose());
        Ok(Self { judge: judge?, seller: seller? })
    }

    pub fn usage(&self) -> Value {
        json!({"judge": self.judge.as_ref().map(Endpoint::usage), "seller": self.seller.as_ref().map(Endpoint::usage)})
    }
}
