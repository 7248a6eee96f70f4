//! The arguments that name a model, for the commands that use one outside a run.

use crate::{
    device::{Device, Precision, hardware},
    exit::checking_input,
    run_folder::{ADAPTER, stored_settings},
};
use anyhow::{Result, ensure};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use stretch_model::{Adapter, Architecture, Base, ChatTokenizer, Plan, Policy, Source, WeightFiles, Workload};

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A short name, a hub id or a folder
    #[arg(long, value_name = "NAME|HUB_ID|DIR", required_unless_present = "run")]
    backbone: Option<String>,
    /// A PEFT adapter for the backbone
    #[arg(long, value_name = "DIR")]
    pub adapter: Option<PathBuf>,
    /// A run's backbone with its latest adapter
    #[arg(long, value_name = "RUN_DIR", conflicts_with_all = ["backbone", "adapter"])]
    pub run: Option<PathBuf>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// [default: f32 on a CPU, bf16 on a GPU]
    #[arg(long)]
    precision: Option<Precision>,
}

/// A model whose small files have been read and checked.
pub struct Model {
    pub source: Source,
    pub architecture: Architecture,
    pub adapter: Option<Adapter>,
}

impl Model {
    fn open(backbone: &str, adapter: Option<&Path>) -> Result<Self> {
        let source = Source::locate(backbone)?;
        let architecture = Architecture::read(&source)?;
        Ok(Self {
            adapter: adapter.map(|folder| Adapter::from_peft(folder, &architecture)).transpose()?,
            source,
            architecture,
        })
    }

    pub fn of_run(run: &Path) -> Result<Self> {
        let config = stored_settings(run)?.resolve_stored()?;
        ensure!(run.join(ADAPTER).exists(), "{} has no adapter yet", run.display());
        Self::open(&config.backbone, Some(&run.join(ADAPTER)))
    }
}

pub fn check_length(architecture: &Architecture, work: Workload) -> Result<()> {
    let (needed, positions) = (work.prompt_tokens + work.new_tokens, architecture.max_positions);
    ensure!(needed <= positions, "{needed} tokens of prompt and reply are more than the model's {positions} positions");
    Ok(())
}

impl ModelArgs {
    pub fn open(&self) -> Result<(Model, ChatTokenizer)> {
        checking_input(|| {
            let model = match &self.run {
                Some(run) => Model::of_run(run)?,
                None => Model::open(self.backbone.as_deref().unwrap_or_default(), self.adapter.as_deref())?,
            };
            let tokenizer = ChatTokenizer::load(&model.source, &model.architecture)?;
            Ok((model, tokenizer))
        })
    }

    pub fn precision(&self) -> Precision {
        self.precision.unwrap_or(if self.device.resolved() == Device::Cpu { Precision::F32 } else { Precision::Bf16 })
    }

    pub fn load(&self, model: Model, tokenizer: &ChatTokenizer, work: Workload) -> Result<Policy> {
        let (device, precision) = (self.device.resolved(), self.precision());
        let work = Workload {
            group: 1,
            prompts: work.prompts.max(1),
            lora: model.adapter.as_ref().map(|adapter| adapter.shape),
            ..work
        };
        let (engine, limits) = checking_input(|| {
            check_length(&model.architecture, work)?;
            let engine = device.open(precision)?;
            let plan = Plan::new(&model.architecture, hardware(&engine, precision, 1)?, work);
            plan.check().map(|()| (engine, plan.limits))
        })?;
        let weights = checking_input(|| WeightFiles::open(&model.source, &model.architecture))?;
        Policy::new(
            Arc::new(Base::load(engine, model.architecture, tokenizer.tokens(), &weights)?),
            model.adapter,
            limits,
        )
    }
}
