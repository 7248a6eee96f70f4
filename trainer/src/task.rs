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
    data::{locate, read_listings, read_math_problems, read_problems},
    math::{self, Checker, Mathematics},
    negotiation::Negotiation,
    or::{OperationsResearch, Verifier},
    sandbox::Sandbox,
};

pub enum Task {
    Or(OperationsResearch),
    Negotiation(Negotiation),
    Math(Mathematics),
}

/// Evaluates `$body` with `$domain` as the task's domain, whose type differs by task.
macro_rules! with_domain {
    ($task:expr, |$domain:ident| $body:expr) => {
        match $task {
            $crate::task::Task::Or($domain) => $body,
            $crate::task::Task::Negotiation($domain) => $body,
            $crate::task::Task::Math($domain) => $body,
        }
    };
}
pub(crate) use with_domain;

fn check_gradable(
    config: &Config,
    needs_no_label: bool,
    mut labelled: impl ExactSizeIterator<Item = bool>,
) -> Result<()> {
    let needs_labels = config.stretch.scaffolder == Scaffolder::None && !needs_no_label && labelled.len() > 0;
    ensure!(
        !needs_labels || labelled.any(|labelled| labelled),
        "without a Scaffolder the contexts need answers, and {} has none",
        config.contexts
    );
    Ok(())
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
                let needs_no_label = [Verifier::Judge, Verifier::Consensus].contains(&config.or.verifier);
                check_gradable(config, needs_no_label, given.iter().map(|problem| problem.optimum().is_some()))?;
                let contexts = given.iter().map(|problem| json!(problem)).collect();
                let domain = OperationsResearch::new(config.or.clone(), given, Sandbox::new(config.sandbox.clone()))?;
                Ok((Self::Or(domain), contexts))
            }
            DomainName::Math => {
                let given = file.map_or(Ok(Vec::new()), |file| read_math_problems(&file, &[], false))?;
                let needs_no_label = [math::Verifier::Judge, math::Verifier::Consensus].contains(&config.math.verifier);
                check_gradable(config, needs_no_label, given.iter().map(|problem| problem.answer.is_some()))?;
                let contexts = given.iter().map(|problem| json!(problem)).collect();
                let domain = Mathematics::new(config.math.clone(), given, Checker::new(config.sandbox.clone()))?;
                Ok((Self::Math(domain), contexts))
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
        with_domain!(self, |domain| domain.epoch_size())
    }
}
