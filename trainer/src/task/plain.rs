//! Plain GRPO in a run: its rows, its functions, and the settings that it cannot follow.

use super::{datasets, domain_file};
use crate::{
    config::{Asking, Config, Scaffolder},
    store::layout::{CONTEXTS_FILE, HELDOUT_FILE, stored_input},
    support::progress::note,
};
use anyhow::{Result, ensure};
use std::{collections::HashSet, path::Path};
use stretch_domains::{
    custom::Plain,
    data::{Prompting, read_prompts, read_values},
};

const MAX_ROWS: usize = 1_000_000;

/// With no rows yet.
pub fn open(config: &Config, run: Option<&Path>) -> Result<Plain> {
    let functions = config.grpo.functions()?;
    let file = config.grpo.file()?.map(|original| domain_file::read(&original, run)).transpose()?;
    Plain::open(file, functions, config.custom.clone(), config.sandbox.clone())
}

/// Of a hub data set or a folder, `split` is taken unless `data` names one.
pub fn rows(config: &Config, data: &str, split: &str) -> Result<Vec<String>> {
    let prompting = Prompting { column: &config.grpo.prompt_column, system: &config.grpo.system_prompt };
    let mut rows = Vec::new();
    for file in datasets::files(data, split)? {
        rows.extend(read_prompts(&file, &prompting)?);
        ensure!(rows.len() <= MAX_ROWS, "{data} is past the limit of {MAX_ROWS} records");
    }
    Ok(rows)
}

/// A `run` that has begun gives its own copies of the rows.
pub fn for_training(config: &Config, run: Option<&Path>) -> Result<Plain> {
    ensure!(!config.contexts.is_empty(), "plain GRPO needs --data");
    let mut domain = open(config, run)?;
    let read = |copy: &str, data: &str, split: &str| match run.and_then(|run| stored_input(run, copy)) {
        Some(file) => read_values(&file),
        None if data.is_empty() => Ok(Vec::new()),
        None => rows(config, data, split),
    };
    domain.contexts = read(CONTEXTS_FILE, &config.contexts, "train")?;
    domain.heldout = read(HELDOUT_FILE, &config.grpo.eval_data, "validation")?;
    let trained: HashSet<&String> = domain.contexts.iter().collect();
    let shared = domain.heldout.iter().filter(|row| trained.contains(row)).count();
    if shared > 0 {
        note(&format!("warning: {shared} of the {} validation rows are training rows too", domain.heldout.len()));
    }
    Ok(domain)
}

pub fn fit_settings(config: &mut Config, domain: &Plain) -> Result<()> {
    let Config { stretch, curriculum, .. } = &*config;
    ensure!(
        stretch.scaffolder == Scaffolder::None && !stretch.train_on_probes && curriculum.bare_share == 1.0,
        "plain GRPO has no Scaffolder; for self-play on your own task, write a domain file"
    );
    ensure!(config.warmup.steps == 0, "plain GRPO has no warm-up; start from `stretch sft`'s adapter with --adapter");
    ensure!(curriculum.ask != Asking::Kind, "plain GRPO has no kinds for curriculum.ask");
    config.eval.size = config.eval.size.min(domain.heldout.len());
    Ok(())
}
