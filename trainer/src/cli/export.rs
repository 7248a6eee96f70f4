//! `stretch export`.

use crate::{
    export::{
        kept::Step,
        local_model::Model,
        model_card::{self, Exported},
    },
    store::layout::{python_file, stored_input},
    support::{
        exit::checking_input,
        files::{self, save_adapter},
        output::Stdout,
    },
    task::presets::config_of_run,
};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};
use stretch_model::{Adapter, WeightFiles, save_merged};

#[derive(clap::Args)]
pub struct Export {
    #[arg(value_name = "RUN_DIR")]
    run: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A step whose checkpoint is kept, or the one with the best held-out score [default: the latest]
    #[arg(long, value_name = "N|best")]
    step: Option<Step>,
    /// Write the whole model in f32, with the adapter added in
    #[arg(long)]
    merge: bool,
    /// Add the run's Python file, with any key that it holds
    #[arg(long)]
    with_code: bool,
}

pub fn check_empty(out: &Path) -> Result<()> {
    if out.exists() {
        let is_empty = fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_empty, "--out {} is not an empty folder, and nothing is overwritten", out.display());
    }
    Ok(())
}

impl Export {
    pub fn run(&self) -> Result<()> {
        checking_input(|| check_empty(&self.out))?;
        let mut model = checking_input(|| Model::of_run(&self.run))?;
        let kept = checking_input(|| self.step.map(|step| step.adapter(&self.run, &model.architecture)).transpose())?;
        let (step, adapter) = kept.unzip();
        model.adapter = adapter.or(model.adapter);
        let tokenizer = checking_input(|| model.tokenizer())?;
        let adapter = model.adapter.as_ref().context("the run has no adapter")?;
        let config = config_of_run(&self.run)?;
        let exported = if self.merge { Exported::MergedModel } else { Exported::Adapter };
        let card =
            model_card::write(&config, &self.run, exported, step, model.source.revision()?, tokenizer.stop_tokens())?;

        self.save_weights(&model, adapter, tokenizer.stop_tokens())?;
        tokenizer.save(&model.source, &self.out)?;
        for name in (0..).map(python_file).take_while(|_| self.with_code) {
            let Some(copy) = stored_input(&self.run, &name) else { break };
            files::replace(&self.out.join(name), fs::read(copy)?)?;
        }
        files::replace(&self.out.join("README.md"), card)?;
        Ok(writeln!(Stdout, "{}", self.out.display())?)
    }

    fn save_weights(&self, model: &Model, adapter: &Adapter, stop_tokens: &[u32]) -> Result<()> {
        if self.merge {
            let weights = checking_input(|| WeightFiles::open(&model.source, &model.architecture))?;
            fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))?;
            save_merged(&model.source, &model.architecture, &weights, adapter, stop_tokens, &self.out)?;
        } else {
            let peft = adapter.to_peft(&model.architecture, &model.source.name())?;
            save_adapter(&self.out, &peft)?;
        }
        Ok(())
    }
}
