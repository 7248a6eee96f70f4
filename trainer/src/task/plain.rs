//! Plain GRPO in a run: its rows and its functions.

use super::{datasets, domain_file, presets::config_of_run};
use crate::{
    config::Config,
    store::layout::{CONTEXTS_FILE, HELDOUT_FILE, stored_input},
    support::progress::note,
};
use anyhow::{Context, Result, ensure};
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

/// Those that the run itself scores.
pub fn validation_rows(run: &Path) -> Result<Vec<String>> {
    let size = config_of_run(run)?.eval.size;
    let file = stored_input(run, HELDOUT_FILE).filter(|_| size > 0);
    let mut rows = read_values(&file.context("the run scored no validation rows, so --data is needed")?)?;
    rows.truncate(size);
    Ok(rows)
}
