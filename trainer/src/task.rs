//! From a run's settings to its domain.

use crate::{
    config::{Config, DomainName, Scaffolder},
    domain_file, overlap,
    run_folder::{CONTEXTS_FILE, DOMAIN_FILE, HELDOUT_FILE, stored_input},
};
use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use std::path::Path;
use stretch_domains::{
    Domain,
    custom::Custom,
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
    Custom(Custom),
}

/// The files of which a run keeps a copy, by name, as they were read: an original may have been a pipe.
pub type Inputs = Vec<(&'static str, String)>;

fn as_contexts(given: &[impl Serialize]) -> Inputs {
    vec![(CONTEXTS_FILE, given.iter().map(|record| format!("{}\n", json!(record))).collect())]
}

/// Evaluates `$body` with `$domain` as the task's domain, whose type differs by task.
macro_rules! with_domain {
    ($task:expr, |$domain:ident| $body:expr) => {
        match $task {
            $crate::task::Task::Or($domain) => $body,
            $crate::task::Task::Negotiation($domain) => $body,
            $crate::task::Task::Math($domain) => $body,
            $crate::task::Task::Custom($domain) => $body,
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
    /// A `run` that has begun gives its own copies of the inputs.
    pub fn new(config: &Config, run: Option<&Path>) -> Result<(Self, Inputs)> {
        let find =
            || (!config.contexts.is_empty()).then(|| locate(&config.contexts, &config.domain.name())).transpose();
        let file = run.and_then(|run| stored_input(run, CONTEXTS_FILE)).map_or_else(find, |stored| Ok(Some(stored)))?;
        if let Some(file) = file.as_deref().filter(|file| file.is_file() || file.is_dir()) {
            overlap::warn_about_contexts(&config.domain, file)?;
        }
        match &config.domain {
            DomainName::File(original) => {
                let domain = domain_file::for_training(config, original, run, file.as_deref())?;
                let inputs = vec![
                    (DOMAIN_FILE, domain.file().source.clone()),
                    (CONTEXTS_FILE, domain.contexts.join("\n")),
                    (HELDOUT_FILE, domain.heldout.join("\n")),
                ];
                Ok((Self::Custom(domain), inputs))
            }
            DomainName::Or => {
                let given = file.map_or(Ok(Vec::new()), |file| read_problems(&file, &[]))?;
                let needs_no_label = [Verifier::Judge, Verifier::Consensus].contains(&config.or.verifier);
                check_gradable(config, needs_no_label, given.iter().map(|problem| problem.optimum().is_some()))?;
                let contexts = as_contexts(&given);
                let domain = OperationsResearch::new(config.or.clone(), given, Sandbox::new(config.sandbox.clone()))?;
                Ok((Self::Or(domain), contexts))
            }
            DomainName::Math => {
                let given = file.map_or(Ok(Vec::new()), |file| read_math_problems(&file, &[], false))?;
                let needs_no_label = [math::Verifier::Judge, math::Verifier::Consensus].contains(&config.math.verifier);
                check_gradable(config, needs_no_label, given.iter().map(|problem| problem.answer.is_some()))?;
                let contexts = as_contexts(&given);
                let domain = Mathematics::new(config.math.clone(), given, Checker::new(config.sandbox.clone()))?;
                Ok((Self::Math(domain), contexts))
            }
            DomainName::Negotiation => {
                let given = file.map_or(Ok(Vec::new()), |file| read_listings(&file, &[]))?;
                let contexts = as_contexts(&given);
                Ok((
                    Self::Negotiation(Negotiation::new(config.negotiation.clone(), given, config.judge.is_set())),
                    contexts,
                ))
            }
        }
    }

    pub fn is_dialogue(&self) -> bool {
        with_domain!(self, |domain| domain.max_turns() > 1)
    }

    pub fn epoch_size(&self) -> usize {
        with_domain!(self, |domain| domain.epoch_size())
    }
}
