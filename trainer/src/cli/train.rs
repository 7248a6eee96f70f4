//! `stretch train`: starts or resumes a run, and writes no file until its settings have passed their checks.

use super::settings::SettingArgs;
use crate::{
    config::{Config, Layers},
    device::Device,
    exit::{checking_input, defer_interrupts, obey_leash},
    files,
    job::{Job, Purpose},
    rollout::Rollout,
    run::Run,
    run_folder::{self, RunFolder},
    state::State,
    task::{Endpoints, Task},
};
use anyhow::{Context, Result, ensure};
use std::{fs, path::PathBuf};
use stretch_domains::Domain;

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    settings: SettingArgs,
    /// Checkpoint and stop once step N is done, without changing the schedule
    #[arg(long, value_name = "N")]
    stop_after: Option<usize>,
    /// GPUs to train on; only 1 is supported
    #[arg(long, value_name = "N")]
    gpus: Option<usize>,
    /// The run's folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the resolved settings and the memory plan, and load no weights
    #[arg(long)]
    dry_run: bool,
    /// Continue a run from its latest checkpoint
    #[arg(long = "resume", id = "stored", value_name = "RUN_DIR", conflicts_with_all = ["domain", "backbone", "contexts", "ablation", "config", "set", "steps", "seed", "out"])]
    resume: Option<PathBuf>,
    /// Started by a sweep
    #[arg(long, hide = true)]
    leashed: bool,
}

impl Train {
    pub fn run(&self) -> Result<()> {
        if self.leashed {
            obey_leash();
        }
        let job = checking_input(|| self.resolve())?;
        match &job.task {
            _ if self.dry_run => job.dry_run(),
            Task::Or(domain) => self.train(&job, &**domain),
            Task::Negotiation(domain) => self.train(&job, domain),
        }
    }

    fn resolve(&self) -> Result<Job> {
        let mut layers = self.resume.as_deref().map_or(Ok(Layers::default()), run_folder::stored_settings)?;
        self.settings.add_to(&mut layers)?;
        if let Some(gpus) = self.gpus {
            ensure!(gpus == 1, "--gpus {gpus}: training runs on one GPU; choose it with --device cuda:N");
            ensure!(self.settings.device != Some(Device::Cpu), "--gpus contradicts --device cpu");
            layers.set("device", self.settings.device.unwrap_or(Device::Cuda(0)).to_string());
        }
        let purpose = if self.dry_run { Purpose::DryRun } else { Purpose::Start };
        let job = Job::new(&layers, self.resume.as_deref().map_or(purpose, Purpose::Resume))?;
        self.out.as_deref().map(run_folder::check_unused).transpose()?;
        Ok(job)
    }

    fn train(&self, job: &Job, domain: &impl Domain) -> Result<()> {
        let Job { config, contexts, .. } = job;
        let resumed = checking_input(|| self.resume.as_deref().map(RunFolder::lock).transpose())?;
        let ready = job.check(domain)?;
        let folder =
            checking_input(|| resumed.map_or_else(|| RunFolder::create(&self.out_folder(config)?, config), Ok))?;
        defer_interrupts();
        let stored_contexts = run_folder::stored_contexts(&folder.path);
        if !config.contexts.is_empty() && !stored_contexts.exists() {
            // What was read, not the file again: it may have been a pipe.
            files::replace_with(&stored_contexts, |file| files::write_json_lines(file, contexts))?;
        }
        let checkpoint = checking_input(|| {
            let checkpoint = folder.latest_checkpoint()?;
            let same_shape =
                checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.lora_shape() == config.lora_shape());
            ensure!(
                same_shape,
                "the checkpoint's adapter has another shape than lora.rank and lora.alpha in config.toml"
            );
            Ok(checkpoint)
        })?;

        eprintln!("Training {} on {} in {}", config.backbone, ready.engine.describe(), folder.path.display());
        let (base, tokenizer) = job.load(ready)?;
        let state = match checkpoint {
            Some(checkpoint) => checking_input(|| checkpoint.restore(&base))?,
            None => State::new(base.with_adapter(Some(job.fresh_adapter()?))?)?,
        };
        let endpoints = Endpoints::open(config, &run_folder::ledgers(&folder.path))?;
        Run { rollout: Rollout::new(domain, &tokenizer, config, endpoints)?, folder, state }.execute(self.stop_after)
    }

    fn out_folder(&self, config: &Config) -> Result<PathBuf> {
        if let Some(out) = &self.out {
            return Ok(out.clone());
        }
        fs::create_dir_all("runs").context("cannot create runs/; choose a folder with --out")?;
        // Creating the folder claims it, also against a run that starts at the same moment.
        let mut folders = (1..100_000).map(|number| PathBuf::from(format!("runs/{}-{number}", config.domain.name())));
        folders
            .find(|folder| fs::create_dir(folder).is_ok())
            .context("cannot create a folder in runs/; choose one with --out")
    }
}
