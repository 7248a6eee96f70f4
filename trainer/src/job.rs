//! A run's settings, resolved and checked. Everything that can be checked is, before any weights are loaded.

use crate::{
    config::{Config, Layers},
    device::{Device, hardware},
    exit::checking_input,
    keys::{Key, Phase},
    run_folder,
    schedule::steps_per_epoch,
    task::{Endpoints, Task},
};
use anyhow::{Result, ensure};
use std::{
    io::Write,
    path::{self, Path},
    sync::Arc,
};
use stretch_domains::Domain;
use stretch_model::{Adapter, Architecture, Base, ChatTokenizer, Engine, Hardware, Plan, Policy, Source, WeightFiles};

/// Backbones with fewer parameters take the small preset.
const SMALL_BACKBONE: usize = 1_000_000_000;
/// What a dry run plans for where there is no GPU to ask.
const CARD_BYTES: u64 = 80_000_000_000;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Start,
    DryRun,
    Resume(&'a Path),
}

pub struct Job {
    pub config: Config,
    source: Source,
    pub architecture: Architecture,
    pub task: Task,
    /// As they were read, if any were given.
    pub contexts: Vec<serde_json::Value>,
}

/// A device and a backbone that passed their checks.
pub struct Ready {
    pub engine: Engine,
    tokenizer: ChatTokenizer,
    plan: Plan,
    weights: WeightFiles,
}

impl Job {
    pub fn new(layers: &Layers, purpose: Purpose) -> Result<Self> {
        let resumed = if let Purpose::Resume(run) = purpose { Some(run) } else { None };
        let resolve = |small| if resumed.is_some() { layers.resolve_stored() } else { layers.resolve(small) };
        // Bad settings are refused before anything is downloaded. Which preset applies is not known until then.
        let asked = resolve(true).or_else(|error| resolve(false).map_err(|_| error))?;
        let device = asked.device.resolved();
        let source =
            Source::locate(if asked.backbone.is_empty() { device.default_backbone() } else { &asked.backbone })?;
        let architecture = Architecture::read(&source)?;
        let small = architecture.parameters() < SMALL_BACKBONE;
        let mut config = resolve(small)?;
        let plans_for_card = matches!(purpose, Purpose::DryRun) && !small && asked.device == Device::Auto;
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
        let stored = resumed.map(run_folder::stored_contexts).filter(|path| path.exists());
        let (task, contexts) = Task::new(&config, stored)?;
        let epoch = steps_per_epoch(&config, task.epoch_size());
        if config.steps == 0 && config.budget_tokens == 0 {
            config.steps = config.epochs * epoch;
        }
        if config.replay.every == 0 {
            config.replay.every = epoch;
        }
        Ok(Self { config, source, architecture, task, contexts })
    }

    pub fn check(&self, domain: &impl Domain) -> Result<Ready> {
        let Self { config, source, architecture, .. } = self;
        let engine = checking_input(|| config.engine())?;
        let plan = self.plan(hardware(&engine, config.precision)?);
        let (tokenizer, weights) = checking_input(|| {
            plan.check()?;
            Endpoints::check_keys(config)?;
            domain.heldout(config.or.shape_count())?;
            Ok((ChatTokenizer::load(source, architecture)?, WeightFiles::open(source, architecture)?))
        })?;
        domain.prepare()?;
        Ok(Ready { engine, tokenizer, plan, weights })
    }

    /// The backbone, without an adapter.
    pub fn load(&self, ready: Ready) -> Result<(Policy, ChatTokenizer)> {
        let base = Base::load(ready.engine, self.architecture.clone(), ready.tokenizer.tokens(), &ready.weights)?;
        Ok((Policy::new(Arc::new(base), None, ready.plan.limits)?, ready.tokenizer))
    }

    pub fn fresh_adapter(&self) -> Result<Adapter> {
        Adapter::fresh(&self.architecture, self.config.lora_shape(), Key::new(self.config.seed, Phase::Adapter, 0).0)
    }

    fn plan(&self, hardware: Hardware) -> Plan {
        self.config.plan(&self.architecture, hardware, self.config.workload())
    }

    pub fn dry_run(&self) -> Result<()> {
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
