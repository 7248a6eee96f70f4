//! `stretch train`: starts or resumes a run, and writes no file until its settings have passed their checks.

use super::{gpus::GpuArgs, settings::SettingArgs};
use crate::{
    config::{Layers, hardware},
    ranks::{Ranks, together},
    run::{
        fork::Fork,
        job::{Job, Purpose},
        start::{Folder, Request},
    },
    support::{
        exit::checking_input,
        output::Stdout,
        signals::{PROCESS_STOP, defer_interrupts, obey_leash},
    },
    task::relevance::settings_read,
};
use anyhow::Result;
use std::{io::Write, path::PathBuf, sync::Arc};
use stretch_model::{Engine, Hardware};

/// What a dry run plans for where there is no GPU to ask.
const CARD_BYTES: u64 = 80_000_000_000;

#[derive(clap::Args)]
#[command(mut_arg("domain", |arg| arg.required_unless_present("fork")))]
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
    #[arg(long = "resume", id = "stored", value_name = "RUN_DIR", conflicts_with_all = ["domain", "backbone", "adapter", "contexts", "eval_data", "chat_template", "ablation", "config", "set", "steps", "seed", "out"])]
    resume: Option<PathBuf>,
    /// Start a new run from a checkpoint of this one, optimiser included. It takes --set, --steps and --seed
    #[arg(long, value_name = "RUN_DIR", requires = "out", conflicts_with_all = ["stored", "domain", "backbone", "adapter", "contexts", "eval_data", "chat_template", "ablation"])]
    fork: Option<PathBuf>,
    /// The step to fork from [default: the newest checkpoint]
    #[arg(long, value_name = "N", requires = "fork")]
    step: Option<usize>,
    /// Started by a sweep
    #[arg(long, hide = true)]
    leashed: bool,
}

impl Train {
    pub fn run(&self) -> Result<()> {
        self.run_with(&Layers::default())
    }

    /// `own` has the settings of a command's own flags.
    pub(super) fn run_with(&self, own: &Layers) -> Result<()> {
        let layers = &checking_input(|| self.layers(own))?;
        let request = Request { layers, folder: self.folder(), stop_after: self.stop_after };
        let purpose = match request.folder.purpose() {
            Purpose::Start if self.dry_run => Purpose::DryRun,
            purpose => purpose,
        };
        let asked = checking_input(|| purpose.asked(layers))?;
        let gpus = self.gpus.asked();
        if self.dry_run {
            let ranks = gpus.count(asked.device, Engine::visible_gpus());
            return dry_run(&request.job(purpose, ranks)?);
        }
        if self.leashed {
            obey_leash();
            return train(&request, &Ranks::alone());
        }
        together(&asked, gpus, Engine::visible_gpus(), |ranks| train(&request, ranks))
    }

    pub(super) fn continues_a_run(&self) -> bool {
        self.resume.is_some() || self.fork.is_some()
    }

    fn layers(&self, own: &Layers) -> Result<Layers> {
        let mut layers = self.settings.layers_with(self.resume.as_deref().or(self.fork.as_deref()), own)?;
        if let Some(device) = self.gpus.asked().device(self.settings.device)? {
            layers.set("device", device.to_string());
        }
        Ok(layers)
    }

    fn folder(&self) -> Folder<'_> {
        match (&self.resume, &self.fork, &self.out) {
            (Some(run), ..) => Folder::Resumed(run),
            (_, Some(from), Some(out)) => Folder::Forked(Fork { from, step: self.step, out }),
            (.., Some(out)) => Folder::New(out),
            (.., None) => Folder::Numbered,
        }
    }
}

fn train(request: &Request, ranks: &Arc<Ranks>) -> Result<()> {
    let prepared = request.prepare(ranks)?;
    // Until here there is nothing to save, so Ctrl-C ends the program at once.
    defer_interrupts()?;
    if let Some(outcome) = prepared.train(&PROCESS_STOP)? {
        write!(Stdout, "{outcome}")?;
    }
    Ok(())
}

fn dry_run(job: &Job) -> Result<()> {
    job.benchmarks.iter().try_for_each(|sets| sets.check())?;
    let config = &job.config;
    write!(Stdout, "{}", toml::to_string(&settings_read(config)?)?)?;
    let (name, hardware) = match config.engine(None, &job.architecture) {
        Ok(engine) => (engine.describe(), hardware(&engine, config.precision, 1)?),
        Err(_) => {
            let (card, bytes) = match config.memory.limit_gib {
                0.0 => ("one 80 GB card", CARD_BYTES),
                _ => ("a card of memory.limit_gib", config.memory.limit_bytes()),
            };
            let name = format!("{card} (no GPU is usable here; --device cpu plans for this machine)");
            (name, Hardware { gpu: true, precision: config.precision.into(), fast: config.gpu.fast_paths(), bytes })
        }
    };
    if hardware.gpu {
        checking_input(|| job.architecture.widths().check_for_gpu())?;
    }
    let plan = job.plan(hardware);
    log::info!("Memory plan for {name}:\n{}", plan.to_string().trim_end());
    checking_input(|| plan.check())
}
