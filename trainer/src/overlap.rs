//! Warns when a score would come from problems that were trained on.

use crate::{
    config::DomainName,
    run_folder::{CONTEXTS_FILE, stored_input},
};
use anyhow::Result;
use std::{fs, path::Path};
use stretch_domains::data::{CATALOGUE, overlap, read_listings, read_math_problems, read_problems, sha256};

fn texts(domain: &DomainName, path: &Path) -> Result<Vec<String>> {
    Ok(match domain {
        DomainName::Or => read_problems(path, &[])?.into_iter().map(|problem| problem.question).collect(),
        DomainName::Math => read_math_problems(path, &[], false)?.into_iter().map(|problem| problem.question).collect(),
        DomainName::Negotiation => read_listings(path, &[])?.into_iter().map(|listing| listing.description).collect(),
        DomainName::File(_) => Vec::new(),
    })
}

fn shared(trained: &[String], evaluated: &[String]) -> usize {
    overlap(trained.iter().map(String::as_str), evaluated.iter().map(String::as_str))
}

/// Looks at the evaluation sets that are cached, and at whether `file` is a copy of any other.
pub fn warn_about_contexts(domain: &DomainName, file: &Path) -> Result<()> {
    if domain.file().is_some() {
        return Ok(());
    }
    let (contexts, digest) = (texts(domain, file)?, fs::read(file).map(sha256).unwrap_or_default());
    for set in CATALOGUE.iter().filter(|set| set.for_evaluation && set.domain == domain.name()) {
        let count = match set.cached() {
            Some(path) => shared(&contexts, &texts(domain, &path)?),
            None if set.sha256 == Some(&digest) => contexts.len(),
            None => 0,
        };
        if count > 0 {
            log::warn!("warning: the contexts overlap the evaluation set {} in {count} records", set.name);
        }
    }
    Ok(())
}

/// How many of the `evaluated` texts are among a run's contexts.
pub fn with_run(domain: &DomainName, run: &Path, evaluated: &[String]) -> Result<usize> {
    let contexts = stored_input(run, CONTEXTS_FILE).map(|file| texts(domain, &file)).transpose()?;
    let count = contexts.map_or(0, |contexts| shared(&contexts, evaluated));
    if count > 0 {
        log::warn!("warning: the run's training contexts overlap this data in {count} of {} records", evaluated.len());
    }
    Ok(count)
}
