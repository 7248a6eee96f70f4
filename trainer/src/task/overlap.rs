//! Finds the problems of an evaluation that were trained on.

use super::{presets::config_of_run, records::texts};
use crate::{
    config::DomainName,
    store::layout::{CONTEXTS_FILE, stored_input},
};
use anyhow::{Context, Result};
use serde_json::Value;
use std::{fs, path::Path};
use stretch_domains::data::{CATALOGUE, PromptSet, chat_of, sha256, were_trained_on};

fn shared(trained: &[String], evaluated: &[String]) -> Vec<bool> {
    were_trained_on(trained.iter().map(String::as_str), evaluated.iter().map(String::as_str))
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
            Some(path) => shared(&contexts, &texts(domain, &path)?).into_iter().filter(|is_shared| *is_shared).count(),
            None if set.sha256 == Some(&digest) => contexts.len(),
            None => 0,
        };
        if count > 0 {
            log::warn!("warning: the contexts overlap the evaluation set {} in {count} records", set.name);
        }
    }
    Ok(())
}

/// For each of the `evaluated` texts, whether it is among a run's contexts.
pub fn with_run(run: &Path, evaluated: &[String]) -> Result<Vec<bool>> {
    let domain = config_of_run(run)?.domain;
    let Some(file) = stored_input(run, CONTEXTS_FILE) else { return Ok(shared(&[], evaluated)) };
    if domain.is_self_play() {
        return Ok(shared(&texts(&domain, &file)?, evaluated));
    }
    let rows = PromptSet::open(&file)?;
    let prompt_of = |row: Result<String>| chat_of(&serde_json::from_str::<Value>(&row?)?["prompt"]);
    let mut fault = Ok(());
    let prompts = rows.iter().map_while(|row| prompt_of(row).map_err(|error| fault = Err(error)).ok());
    let shared =
        were_trained_on(prompts.map(|prompt| prompt.last_text().to_string()), evaluated.iter().map(String::as_str));
    fault.with_context(|| format!("cannot read what the run was trained on, in {}", file.display()))?;
    Ok(shared)
}
