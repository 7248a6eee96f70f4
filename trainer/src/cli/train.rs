//! `stretch train`: checks everything that can be checked, and only then loads weights and writes files.

use crate::{
    config::{Config, Layers},
    device::{Device, hardware},
    exit::{checking_input, defer_interrupts},
    files,
    keys::{Key, Phase},
    rollout::Rollout,
    run::Run,
    run_folder::{self, RunFolder},
    schedule::steps_per_epoch,
    state::State,
    task::{Endpoints, Task},
};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::Write,
    path::{self, Path, PathBuf},
    sync::Arc,
};
use stretch_domains::Domain;
use stretch_model::{Adapter, Architecture, Base, ChatTokenizer, Hardware, Plan, Policy, Source, WeightFiles};

/// Backbones with fewer parameters take the small preset.
const SMALL_BACKBONE: usize = 1_000_000_000;
/// What a dry run plans for where there is no GPU to ask.
const CARD_BYTES: u64 = 80_000_000_000;

#[derive(clap::Args)]
pub struct Train {
    /// The task: or (operations research), or negotiation
    #[arg(long, required_unless_present_any = ["resume", "config"])]
    domain: Option<String>,
    /// qwen2.5-7b, llama-3.1-8b, smollm2-135m, smollm2-360m, a hub id or a folder [default: qwen2.5-7b on a GPU, else smollm2-135m]
    #[arg(long, value_name = "NAME|HUB_ID|DIR")]
    backbone: Option<String>,
    /// Problems or listings to build on: a name from `stretch data --list`, or a path
    #[arg(long, value_name = "NAME|PATH")]
    contexts: Option<String>,
    /// frozen-scaffolder, binary-reward, target-0.2, target-0.8 or static
    #[arg(long, value_name = "NAME")]
    ablation: Option<String>,
    /// A TOML file of settings; may be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// One setting, such as stretch.n=4; may be repeated. --dry-run lists them all
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The length of the run, which fixes its schedule
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    steps: Option<u32>,
    /// Checkpoint and stop once step N is done, without changing the schedule
    #[arg(long, value_name = "N")]
    stop_after: Option<usize>,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    seed: Option<i64>,
    /// cpu, cuda or cuda:N [default: a GPU if there is one]
    #[arg(long)]
    device: Option<Device>,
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
    #[arg(long, value_name = "RUN_DIR", conflicts_with_all = ["domain", "backbone", "contexts", "ablation", "config", "set", "steps", "seed", "out"])]
    resume: Option<PathBuf>,
}

/// A run's settings, resolved and checked.
struct Job {
    config: Config,
    source: Source,
    architecture: Architecture,
    task: Task,
    /// As they were read, if any were given.
    contexts: Vec<serde_json::Value>,
}

impl Train {
    pub fn run(&self) -> Result<()> {
        let job = checking_input(|| self.resolve())?;
        match &job.task {
            _ if self.dry_run => job.dry_run(),
            Task::Or(domain) => self.train(&job, &**domain),
            Task::Negotiation(domain) => self.train(&job, domain),
        }
    }

    fn layers(&self) -> Result<Layers> {
        let mut layers = self.resume.as_deref().map_or(Ok(Layers::default()), run_folder::stored_settings)?;
        layers.add_arguments(&self.config, &self.set)?;
        if let Some(gpus) = self.gpus {
            ensure!(gpus == 1, "--gpus {gpus}: training runs on one GPU; choose it with --device cuda:N");
            ensure!(self.device != Some(Device::Cpu), "--gpus contradicts --device cpu");
        }
        let device = &self.device.or(self.gpus.map(|_| Device::Cuda(0))).map(String::from);
        let texts = [
            ("domain", &self.domain),
            ("backbone", &self.backbone),
            ("contexts", &self.contexts),
            ("ablation", &self.ablation),
            ("device", device),
        ];
        texts.into_iter().for_each(|(key, text)| text.iter().for_each(|text| layers.set(key, text.as_str())));
        self.steps.iter().for_each(|steps| layers.set("steps", *steps));
        self.seed.iter().for_each(|seed| layers.set("seed", *seed));
        Ok(layers)
    }

    fn resolve(&self) -> Result<Job> {
        let layers = self.layers()?;
        // Bad settings are refused before anything is downloaded. Which preset applies is not known until then.
        let asked = layers.resolve(true).or_else(|error| layers.resolve(false).map_err(|_| error))?;
        let device = asked.device.resolved();
        let source =
            Source::locate(if asked.backbone.is_empty() { device.default_backbone() } else { &asked.backbone })?;
        let architecture = Architecture::read(&source)?;
        let small = architecture.parameters() < SMALL_BACKBONE;
        let mut config = layers.resolve(small)?;
        let plans_for_card = self.dry_run && !small && asked.device == Device::Auto;
        (config.backbone, config.device) = (source.name(), if plans_for_card { Device::Cuda(0) } else { device });

        let (positions, sampling) = (architecture.max_positions, &mut config.sampling);
        ensure!(
            sampling.max_new_tokens < positions,
            "sampling.max_new_tokens must be below the model's {positions} positions"
        );
        sampling.max_prompt_tokens = sampling.max_prompt_tokens.min(positions - sampling.max_new_tokens);

        config.choose_seller(config.device != Device::Cpu);

        if Path::new(&config.contexts).exists() {
            config.contexts = path::absolute(&config.contexts)?.display().to_string();
        }
        let stored = self.resume.as_deref().map(run_folder::stored_contexts).filter(|path| path.exists());
        let (task, contexts) = Task::new(&config, stored)?;
        let epoch = steps_per_epoch(&config, task.epoch_size());
        if config.steps == 0 {
            config.steps = config.epochs * epoch;
        }
        if config.replay.every == 0 {
            config.replay.every = epoch;
        }
        self.out.as_deref().map(run_folder::check_unused).transpose()?;
        Ok(Job { config, source, architecture, task, contexts })
    }

    fn train(&self, job: &Job, domain: &impl Domain) -> Result<()> {
        let Job { config, source, architecture, contexts, .. } = job;
        let resumed = checking_input(|| self.resume.as_deref().map(RunFolder::lock).transpose())?;
        let engine = checking_input(|| config.engine())?;
        let plan = job.plan(hardware(&engine, config.precision)?);
        let (tokenizer, weights) = checking_input(|| {
            plan.check()?;
            Endpoints::check_keys(config)?;
            domain.heldout(config.or.kinds.len())?;
            Ok((ChatTokenizer::load(source, architecture)?, WeightFiles::open(source, architecture)?))
        })?;
        domain.prepare()?;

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

        eprintln!("Training {} on {} in {}", config.backbone, engine.describe(), folder.path.display());
        let base = Policy::new(
            Arc::new(Base::load(engine, architecture.clone(), tokenizer.tokens(), &weights)?),
            None,
            plan.limits,
        )?;
        let state = match checkpoint {
            Some(checkpoint) => checking_input(|| checkpoint.restore(&base))?,
            None => {
                let adapter =
                    Adapter::fresh(architecture, config.lora_shape(), Key::new(config.seed, Phase::Adapter, 0).0)?;
                State::new(base.with_adapter(Some(adapter))?)?
            }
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

impl Job {
    fn plan(&self, hardware: Hardware) -> Plan {
        self.config.plan(&self.architecture, hardware, self.config.workload())
    }

    fn dry_run(&self) -> Result<()> {
        let config = &self.config;
        write!(std::io::stdout(), "{}", toml::to_string(config)?)?;
        let (name, hardware) = match config.engine() {
            Ok(engine) => (engine.describe(), hardware(&engine, config.precision)?),
            Err(_) => {
                let name = "one 80 GB card (no GPU is usable here; --device cpu plans for this machine)";
                (name.into(), Hardware { gpu: true, precision: config.precision.into(), bytes: CARD_BYTES })
            }
        };
        let plan = self.plan(hardware);
        eprint!("Memory plan for {name}:\n{plan}");
        checking_input(|| plan.check())
    }
}
