//! A user's domain file in a run: which copy is used, and what its optional functions allow.

use super::validation::in_fair_order;
use crate::{
    config::{Asking, Config, Scaffolder},
    store::layout::{DOMAIN_FILE, HELDOUT_FILE, stored_input},
    support::progress::note,
};
use anyhow::{Result, ensure};
use std::path::Path;
use stretch_domains::{
    custom::{Custom, DomainFile, Verifier},
    data::{read_text, read_values},
    sandbox::Sandbox,
};

pub const HELDOUT: &str = "heldout";

/// A `run` uses its own copy, so that an edit elsewhere cannot change it halfway.
pub fn read(original: &Path, run: Option<&Path>) -> Result<DomainFile> {
    let original = &*std::path::absolute(original)?;
    let copy = run.and_then(|run| stored_input(run, DOMAIN_FILE));
    let path = copy.clone().unwrap_or(original.into());
    let source = read_text(&path)?;
    if copy.is_some() && read_text(original).ok().as_ref() != Some(&source) {
        note(&format!(
            "warning: {} {}; the run keeps to its own copy, {}. To change the run, replace that copy",
            original.display(),
            if original.exists() { "has changed" } else { "is gone" },
            path.display()
        ));
    }
    Ok(DomainFile { source, path, original: original.into() })
}

pub fn open(config: &Config, original: &Path, run: Option<&Path>) -> Result<Custom> {
    Custom::open(read(original, run)?, config.custom.clone(), Sandbox::new(config.sandbox.clone()))
}

/// With its contexts and its held-out questions.
pub fn for_training(config: &Config, original: &Path, run: Option<&Path>, contexts: Option<&Path>) -> Result<Custom> {
    let mut domain = open(config, original, run)?;
    domain.contexts = contexts.map_or_else(|| domain.list("contexts"), read_values)?;
    ensure!(
        !domain.contexts.is_empty(),
        "there are no contexts: return some from contexts() in {}, or pass --contexts",
        original.display()
    );
    let stored = run.and_then(|run| stored_input(run, HELDOUT_FILE));
    domain.heldout = match stored {
        Some(copy) => read_values(&copy)?,
        None => in_fair_order(&domain.list(HELDOUT)?, config.eval.size),
    };
    Ok(domain)
}

/// `data` is a path, or the name of a function: `contexts` or `heldout`.
pub fn values(domain: &Custom, data: &str) -> Result<Vec<String>> {
    let Some(function) = ["contexts", HELDOUT].into_iter().find(|function| *function == data) else {
        return read_values(Path::new(data));
    };
    let values = domain.list(function)?;
    ensure!(
        !values.is_empty(),
        "{} has no {data}() that returns anything; name a file of data",
        domain.file().path.display()
    );
    Ok(values)
}

/// Refuses the settings that need a function which the file lacks. An ablation goes without it, and says so.
pub fn fit_settings(config: &mut Config, domain: &Custom) -> Result<()> {
    let name = domain.file().original.display();
    if domain.verifier() != config.custom.verifier {
        ensure!(config.ablation == "r-zero", "custom.verifier=consensus needs final_answer(question, text) in {name}");
        note(&format!(
            "warning: r-zero's majority vote needs final_answer(question, text), so {name} grades each attempt"
        ));
        config.custom.verifier = domain.verifier();
    }
    if config.judge.is_set() && config.custom.verifier != Verifier::Judge {
        note(&format!("warning: [judge] is never called without custom.verifier=judge: {name} validates and grades"));
    }
    let poses_contexts = config.curriculum.bare_share > 0.0 || config.curriculum.ask == Asking::Failed;
    ensure!(
        !poses_contexts || domain.defines("bare_question"),
        "--ablation bare, curriculum.bare_share and curriculum.ask=failed need bare_question(context) in {name}"
    );
    let stretch = &mut config.stretch;
    if !domain.defines("random_question") {
        ensure!(stretch.random_share == 0.0, "stretch.random_share needs random_question(context, seed) in {name}");
        if stretch.scaffolder == Scaffolder::None && !domain.defines("bare_question") {
            note(&format!(
                "warning: {name} has no random_question(context, seed), so the control's questions come from a frozen Scaffolder"
            ));
            stretch.scaffolder = Scaffolder::Frozen;
        }
    }
    if !domain.defines("demonstration") {
        ensure!(config.warmup.steps == 0, "warmup.steps needs demonstration(context, seed) in {name}");
        if stretch.scaffolder_sft_steps > 0 {
            stretch.scaffolder_sft_steps = 0;
            note(&format!(
                "warning: {name} has no demonstration(context, seed), so the Scaffolder gets no supervised steps"
            ));
        }
    }
    Ok(())
}
