//! `stretch train`: starts or resumes a run, and writes no file until its settings have passed their checks.

use super::settings::SettingArgs;
use crate::{
    checkpoint::Checkpoint,
    config::{Config, Layers},
    endpoints::Endpoints,
    exit::{checking_input, defer_interrupts, obey_leash},
    job::{Job, Purpose},
    progress::note,
    ranks::{GpuArgs, Ranks, together},
    rollout::Rollout,
    run::Run,
    run_folder::{self, RunFolder},
    state::State,
    task::with_domain,
};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};
use stretch_domains::Domain;
use stretch_model::Engine;

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    settings: SettingArgs,
    /// Checkpoint and stop once step N is done, without changing the schedule
    #[arg(long, value_name = "N")]
    stop_after: Option<usize>,
    #[command(flatten)]
    gpus: GpuArgs,
    /// The run's folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the resolved settings and the memory plan, and load no weights
    #[arg(long)]
    dry_run: bool,
    /// Continue a run from its latest checkpoint
    #[arg(long = "resume", id = "stored", value_name = "RUN_DIR", conflicts_with_all = ["domain", "backbone", "adapter", "contexts", "ablation", "config", "set", "steps", "seed", "out"])]
    resume: Option<PathBuf>,
    /// Started by a sweep
    #[arg(long, hide = true)]
    leashed: bool,
}

impl Train {
    pub fn run(&self) -> Result<()> {
        let layers = checking_input(|| self.layers())?;
        let purpose = if self.dry_run { Purpose::DryRun } else { Purpose::Start };
        let purpose = self.resume.as_deref().map_or(purpose, Purpose::Resume);
        let asked = checking_input(|| purpose.asked(&layers))?;
        if self.dry_run {
            let ranks = self.gpus.count(asked.device, Engine::visible_gpus());
            return checking_input(|| self.job(&layers, purpose, ranks))?.dry_run();
        }
        let work = |ranks: &Arc<Ranks>| {
            let job = ranks.machine_first(|| checking_input(|| self.job(&layers, purpose, ranks.size)))?;
            let flags =
                [("--stop-after", format!("{:?}", self.stop_after)), ("--resume", self.resume.is_some().to_string())];
            checking_input(|| {
                ranks.check_same([job.identity()?, flags.map(|(name, value)| (name.into(), value)).into()].concat())
            })?;
            with_domain!(&job.task, |domain| self.train(&job, domain, ranks))
        };
        if self.leashed {
            obey_leash();
            return work(&Ranks::alone());
        }
        together(&asked, self.gpus, Engine::visible_gpus(), work)
    }

    fn layers(&self) -> Result<Layers> {
        let mut layers = self.resume.as_deref().map_or(Ok(Layers::default()), run_folder::stored_settings)?;
        self.settings.add_to(&mut layers)?;
        self.gpus.device(self.settings.device)?.iter().for_each(|device| layers.set("device", device.to_string()));
        Ok(layers)
    }

    fn job(&self, layers: &Layers, purpose: Purpose, ranks: usize) -> Result<Job> {
        let job = Job::new(layers, purpose, ranks)?;
        self.out.as_deref().map(run_folder::check_unused).transpose()?;
        Ok(job)
    }

    fn open_folder(&self, job: &Job, resumed: Option<RunFolder>) -> Result<RunFolder> {
        let Job { config, inputs, .. } = job;
        let folder =
            checking_input(|| resumed.map_or_else(|| RunFolder::create(&self.out_folder(config)?, config), Ok))?;
        inputs.iter().try_for_each(|(name, text)| folder.keep_input(name, text))?;
        Ok(folder)
    }

    /// The first rank chooses it, since that may set a damaged one aside.
    fn checkpoint(&self, folder: Option<&RunFolder>, config: &Config, ranks: &Ranks) -> Result<Option<Checkpoint>> {
        let mut checkpoint = folder.map(RunFolder::latest_checkpoint).transpose()?.flatten();
        let name = ranks.broadcast(|| Ok(checkpoint.as_ref().map(|checkpoint| checkpoint.name.clone())))?;
        if let (None, Some(run), Some(name)) = (folder, &self.resume, name) {
            checkpoint = Some(run_folder::checkpoint_named(run, &name)?);
        }
        let same_shape = checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.lora_shape() == config.lora_shape());
        ensure!(same_shape, "the checkpoint's adapter has another shape than lora.rank and lora.alpha in config.toml");
        Ok(checkpoint)
    }

    fn train(&self, job: &Job, domain: &impl Domain, ranks: &Arc<Ranks>) -> Result<()> {
        let (config, resume) = (&job.config, self.resume.as_deref().filter(|_| ranks.is_first()));
        let resumed = checking_input(|| resume.map(RunFolder::lock).transpose())?;
        let ready = ranks.machine_first(|| job.check(domain, ranks))?;
        defer_interrupts()?;
        let folder = ranks.is_first().then(|| self.open_folder(job, resumed)).transpose()?;
        let checkpoint = checking_input(|| self.checkpoint(folder.as_ref(), config, ranks))?;

        let path = folder.as_ref().map_or(Path::new(""), |folder| &folder.path);
        let each = if ranks.size > 1 { format!("{} ranks, the first with ", ranks.size) } else { String::new() };
        note(&format!("Training {} on {each}{} in {}", config.backbone, ready.engine.describe(), path.display()));
        let (base, tokenizer) = job.load(ready)?;
        let state = match checkpoint {
            Some(checkpoint) => checking_input(|| checkpoint.restore(&base))?,
            None => State::new(base.with_adapter(Some(job.first_adapter()?))?)?,
        };
        let endpoints = Endpoints::open(config, &run_folder::ledgers(path), ranks)?;
        let rollout = Rollout::new(domain, &tokenizer, config, ranks, endpoints)?;
        Run { rollout, folder, state }.execute(self.stop_after)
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
