//! From a run's settings to its domain.

use crate::{
    config::{Config, DomainName, Scaffolder},
    overlap,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::path::PathBuf;
use stretch_domains::{
    Domain,
    data::{locate, read_listings, read_problems},
    negotiation::Negotiation,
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
