//! A run's settings, resolved and checked. Everything that can be checked is, before any weights are loaded.

use crate::{
    config::{Config, Layers, flatten},
    device::{Device, hardware},
    domain_file,
    endpoints::Endpoints,
    exit::checking_input,
    keys::{Key, Phase},
    output::Stdout,
    ranks::Ranks,
    run_folder::has_checkpoint,
    schedule::steps_per_epoch,
    task::{Inputs, Task},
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
pub const SMALL_BACKBONE: usize = 1_000_000_000;
const CONTEXTS_PER_STEP: &str = "stretch.contexts_per_step";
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
    ranks: usize,
    pub inputs: Inputs,
    /// The one that `adapter` names, until the run has a checkpoint.
    given_adapter: Option<Adapter>,
}

/// A device and a backbone that passed their checks.
pub struct Ready {
    pub engine: Engine,
    tokenizer: ChatTokenizer,
    plan: Plan,
    weights: WeightFiles,
}

impl Purpose<'_> {
    fn resolve(self, layers: &Layers, small: bool) -> Result<Config> {
        if let Self::Resume(_) = self { layers.resolve_stored() } else { layers.resolve(small) }
    }

    /// Bad settings are refused before anything is downloaded. Which preset applies is not known until then.
    pub fn asked(self, layers: &Layers) -> Result<Config> {
        self.resolve(layers, true).or_else(|error| self.resolve(layers, false).map_err(|_| error))
    }
}

impl Job {
    pub fn new(layers: &Layers, purpose: Purpose, ranks: usize) -> Result<Self> {
        let (asked, resumed) =
            (purpose.asked(layers)?, if let Purpose::Resume(run) = purpose { Some(run) } else { None });
        let device = asked.device.resolved();
        let source =
            Source::locate(if asked.backbone.is_empty() { device.default_backbone() } else { &asked.backbone })?;
        let architecture = Architecture::read(&source)?;
        let small = architecture.parameters() < SMALL_BACKBONE;
        let mut config = purpose.resolve(layers, small)?;
        if !small && !layers.has(CONTEXTS_PER_STEP) {
            let mut scaled = layers.clone();
            scaled.set(CONTEXTS_PER_STEP, (config.stretch.contexts_per_step * ranks) as i64);
            config = purpose.resolve(&scaled, small)?;
        }
        let plans_for_card = matches!(purpose, Purpose::DryRun) && !small && asked.device == Device::Auto;
        (config.backbone, config.device) = (source.name(), if plans_for_card { Device::Gpus } else { device });

        let (positions, sampling) = (architecture.max_positions, &mut config.sampling);
        ensure!(
            sampling.max_new_tokens < positions,
            "sampling.max_new_tokens must be below the model's {positions} positions"
        );
        sampling.max_prompt_tokens = sampling.max_prompt_tokens.min(positions - sampling.max_new_tokens);

        config.choose_seller(config.device != Device::Cpu);

        for path in [&mut config.contexts, &mut config.adapter].into_iter().filter(|path| Path::new(path).exists()) {
            *path = path::absolute(&path)?.display().to_string();
        }
        let needs_adapter = !config.adapter.is_empty() && !resumed.map_or(Ok(false), has_checkpoint)?;
        let given_adapter =
            needs_adapter.then(|| Adapter::from_peft(Path::new(&config.adapter), &architecture)).transpose()?;
        if let Some(adapter) = &given_adapter {
            adapter.shape.check_trainable()?;
            (config.lora.rank, config.lora.alpha) = (adapter.shape.rank, adapter.shape.alpha);
        }

        config.domain = config.domain.absolute()?;
        let (task, mut inputs) = Task::new(&config, resumed)?;
        inputs.retain(|(_, text)| !text.is_empty());
        if let Task::Custom(domain) = &task {
            domain_file::fit_settings(&mut config, domain)?;
        }
        let epoch = steps_per_epoch(&config, task.epoch_size());
        if config.steps == 0 && config.budget_tokens == 0 {
            config.steps = config.epochs * epoch;
        }
        if config.replay.every == 0 {
            config.replay.every = epoch;
        }
        Ok(Self { config, source, architecture, task, ranks, inputs, given_adapter })
    }

    /// What all ranks must agree on, by name. Each has its own GPU.
    pub fn identity(&self) -> Result<Vec<(String, String)>> {
        let device = if self.config.device == Device::Cpu { Device::Cpu } else { Device::Gpus };
        let settings = flatten(toml::Table::try_from(Config { device, ..self.config.clone() })?, "");
        let checksum = |(name, text): &(&str, String)| {
            (format!("the checksum of {name}"), crc32fast::hash(text.as_bytes()).to_string())
        };
        let named = settings.into_iter().map(|(key, value)| (key, value.to_string()));
        Ok(named.chain(self.inputs.iter().map(checksum)).collect())
    }

    /// Gets all that the run reads. The weights come last, so that nothing else can fail after their download.
    pub fn fetch(&self, domain: &impl Domain) -> Result<(ChatTokenizer, WeightFiles)> {
        let Self { config, source, architecture, .. } = self;
        let tokenizer = checking_input(|| {
            domain.heldout(config.or.shape_count())?;
            let tokenizer = ChatTokenizer::load(source, architecture, config.sampling.template())?;
            tokenizer.prompt(&[("system", "?"), ("user", "?")]).map(|_| tokenizer)
        })?;
        if config.sampling.thinking.0 == Some(true) && !tokenizer.has_thinking_switch() && !tokenizer.opens_thinking() {
            log::warn!(
                "warning: sampling.thinking is on, but the chat template of {} has no such switch",
                source.name()
            );
        }
        // A user's file is input; the machine's Python is not.
        if config.domain.file().is_some() { checking_input(|| domain.prepare()) } else { domain.prepare() }?;
        Ok((tokenizer, checking_input(|| WeightFiles::open(source, architecture))?))
    }

    pub fn check(&self, domain: &impl Domain, ranks: &Ranks) -> Result<Ready> {
        let config = &self.config;
        let engine = checking_input(|| config.engine(ranks.gpu))?;
        let plan = self.plan(hardware(&engine, config.precision, ranks.local_size)?);
        checking_input(|| {
            plan.check()?;
            ranks.is_first().then(|| Endpoints::check_keys(config)).transpose()
        })?;
        let (tokenizer, weights) = self.fetch(domain)?;
        Ok(Ready { engine, tokenizer, plan, weights })
    }

    /// The backbone, without an adapter.
    pub fn load(&self, ready: Ready) -> Result<(Policy, ChatTokenizer)> {
        let base = Base::load(ready.engine, self.architecture.clone(), ready.tokenizer.tokens(), &ready.weights)?;
        Ok((Policy::new(Arc::new(base), None, ready.plan.limits)?, ready.tokenizer))
    }

    pub fn first_adapter(&self) -> Result<Adapter> {
        let (shape, key) = (self.config.lora_shape(), Key::new(self.config.seed, Phase::Adapter, 0));
        self.given_adapter.clone().map_or_else(|| Adapter::fresh(&self.architecture, shape, key.0), Ok)
    }

    fn plan(&self, hardware: Hardware) -> Plan {
        let mut own = self.config.clone();
        own.stretch.contexts_per_step = own.stretch.contexts_per_step.div_ceil(self.ranks);
        self.config.plan(&self.architecture, hardware, own.workload(self.task.is_dialogue()))
    }

    pub fn dry_run(&self) -> Result<()> {
        let config = &self.config;
        write!(Stdout, "{}", toml::to_string(config)?)?;
        let (name, hardware) = match config.engine(None) {
            Ok(engine) => (engine.describe(), hardware(&engine, config.precision, 1)?),
            Err(_) => {
                let name = "one 80 GB card (no GPU is usable here; --device cpu plans for this machine)";
                (name.into(), Hardware { gpu: true, precision: config.precision.into(), bytes: CARD_BYTES })
            }
        };
        let plan = self.plan(hardware);
        log::info!("Memory plan for {name}:\n{}", plan.to_string().trim_end());
        checking_input(|| plan.check())
    }
}
