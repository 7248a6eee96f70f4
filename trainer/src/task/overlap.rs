//! Warns when a score would come from problems that were trained on.

use super::records::texts;
use crate::{
    config::DomainName,
    store::layout::{CONTEXTS_FILE, stored_input},
};
use anyhow::Result;
use std::{fs, path::Path};
use stretch_domains::data::{CATALOGUE, overlap, sha256};

fn shared(trained: &[String], evaluated: &[String]) -> usize {
    overlap(trained.iter().map(String::as_str), evaluated.iter().map(String::as_str))
}

/// Looks at the evaluation sets that are cached, and at whether `file` is a copy of any other.
pub fn warn_about_contexts(domain: &DomainName, file: &Path) -> Result<()> {
    if domain.has_users_rewards() {
        return Ok(());
    }
    let contexts = texts(domain, file)?;
    let digest = fs::read(file).map(sha256).unwrap_or_default();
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
