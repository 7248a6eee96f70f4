use crate::{
    exit::checking_input,
    files::{self, save_adapter},
    local_model::Model,
    model_card,
    output::Stdout,
    run_folder::{DOMAIN_FILE, stored_input, stored_settings},
};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};
use stretch_model::{ChatTokenizer, WeightFiles, save_merged};

#[derive(clap::Args)]
pub struct Export {
    #[arg(value_name = "RUN_DIR")]
    run: PathBuf,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write the whole model in f32, with the adapter added in
    #[arg(long)]
    merge: bool,
}

pub fn check_empty(out: &Path) -> Result<()> {
    let free = !out.exists() || fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(free, "--out {} is not an empty folder, and nothing is overwritten", out.display());
    Ok(())
}

impl Export {
    pub fn run(&self) -> Result<()> {
        let model = checking_input(|| check_empty(&self.out).and_then(|()| Model::of_run(&self.run)))?;
        // Loading the tokenizer fetches its files, which a merged model takes along. An adapter can do without.
        let tokenizer = checking_input(|| model.tokenizer());
        let tokenizer = if self.merge { Some(tokenizer?) } else { tokenizer.ok() };
        let Model { source, architecture, adapter, .. } = model;
        let adapter = adapter.context("the run has no adapter")?;
        let card = model_card::write(&stored_settings(&self.run)?.resolve_stored()?, &self.run, self.merge)?;
        if self.merge {
            let weights = checking_input(|| WeightFiles::open(&source, &architecture))?;
            fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))?;
            save_merged(&source, &architecture, &weights, &adapter, &self.out)?;
        } else {
            save_adapter(&self.out, &adapter.to_peft(&architecture, &source.name())?)?;
        }
        if let Some((name, template)) = tokenizer.as_ref().and_then(ChatTokenizer::plain_template_file) {
            files::replace(&self.out.join(name), template)?;
        }
        if let Some(copy) = stored_input(&self.run, DOMAIN_FILE) {
            files::replace(&self.out.join(DOMAIN_FILE), fs::read(copy)?)?;
        }
        files::replace(&self.out.join("README.md"), card)?;
        Ok(writeln!(Stdout, "{}", self.out.display())?)
    }
}
