//! A run's settings. configs/defaults.toml explains each key; layers.rs puts them together.

mod check;
mod domain_name;
mod layers;
mod template;

pub use check::{MAX_GROUP, MAX_TOKENS, check_temperature};
pub use domain_name::DomainName;
pub use layers::{Layers, ablation_names, defaults, flatten};
pub use template::{Date, Thinking};

use crate::device::{Device, Precision};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use stretch_domains::{
    custom, endpoint, math,
    negotiation::{self, Seller},
    or, sandbox,
};
use stretch_model::{Architecture, Engine, FastPaths, Hardware, LoraShape, Plan, Workload};

/// Declares a table whose keys are all required, and all known.
macro_rules! tables {
    ($($name:ident { $($key:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $(pub $key: $kind),* }
    )*};
}

tables! {
    Config {
        domain: DomainName, backbone: String, adapter: String, contexts: String, ablation: String, seed: u64,
        device: Device, precision: Precision, epochs: usize, steps: usize, budget_tokens: usize,
        stretch: Stretch, optim: Optim, lora: Lora, replay: Replay, warmup: Warmup, sampling: Sampling, eval: Eval,
        checkpoint: Checkpoint, memory: Memory, gpu: Gpu, ranks: Ranks, or: or::Settings, sandbox: sandbox::Settings,
        negotiation: negotiation::Settings, math: math::Settings, custom: custom::Settings, judge: endpoint::Settings,
        seller: endpoint::Settings, endpoint: endpoint::Settings, scaffolder: endpoint::Settings,
    }
    Stretch {
        n: usize, m: usize, contexts_per_step: usize, alpha: f64, target: f64, reward: Reward, floor: f64, novelty: f64,
        repetition_penalty: f64, invalid_reward: f64, wrong_reward: f64, malformed_reward: f64, scaffolder: Scaffolder,
        scaffolder_sft_steps: usize, adapters: Adapters, snapshot_lag: usize, train_on_probes: bool, keep_p: [f64; 2],
        random_share: f64, flat_after: usize, redraws: usize, patience: usize, grow_above: f64, grow_after: usize,
    }
    Optim {
        lr: f64, scaffolder_lr_scale: f64, schedule: Schedule, ramp: f64, loss: LossUnit, kl: f64, clip: f64,
        max_gradient_norm: f64, weight_decay: f64,
    }
    Lora { rank: usize, alpha: f64, dropout: f64 }
    Replay { every: usize, lambda: f64, batch: usize, capacity: usize }
    Warmup { steps: usize, problems: usize, lr: f64 }
    Sampling { temperature: f64, max_new_tokens: usize, max_prompt_tokens: usize, thinking: Thinking, date: Date }
    Eval { size: usize, during: usize, temperature: f64, rule: or::Rule }
    Checkpoint { every: usize }
    Memory { limit_gib: f64, micro_batch_tokens: usize, reuse_gib: f64 }
    Gpu { graphs: bool, fused_lora: bool }
    Ranks { timeout_seconds: f64 }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reward {
    Difficulty,
    Binary,
    Failure,
    Uncertainty,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scaffolder {
    Trained,
    Frozen,
    External,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Adapters {
    Shared,
    Separate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LossUnit {
    Token,
    Sequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Cosine,
    Constant,
}

impl Stretch {
    pub fn trains_own_adapter(&self) -> bool {
        self.scaffolder == Scaffolder::Trained && self.adapters == Adapters::Separate
    }

    /// Whether the Scaffolder's weights are not the Learner's.
    pub fn has_own_adapter(&self) -> bool {
        self.scaffolder == Scaffolder::Frozen || self.trains_own_adapter()
    }
}

impl Config {
    /// Without a table of its own, an external Scaffolder is the judge's model, made to vary its questions.
    pub fn external_scaffolder(&self) -> endpoint::Settings {
        let settings = if self.scaffolder.is_set() { &self.scaffolder } else { &self.judge };
        endpoint::Settings { temperature: self.scaffolder.temperature, ..settings.clone() }
    }

    /// Replaces `negotiation.seller = "auto"`.
    pub fn choose_seller(&mut self, backbone_is_on_a_gpu: bool) {
        self.negotiation.seller = match self.negotiation.seller {
            Seller::Auto if self.seller.is_set() => Seller::Endpoint,
            Seller::Auto if backbone_is_on_a_gpu => Seller::Backbone,
            Seller::Auto => Seller::Scripted,
            chosen => chosen,
        };
    }

    pub fn lora_shape(&self) -> LoraShape {
        LoraShape { rank: self.lora.rank, alpha: self.lora.alpha }
    }

    pub fn workload(&self, is_dialogue: bool) -> Workload {
        Workload {
            prompt_tokens: self.sampling.max_prompt_tokens,
            new_tokens: self.sampling.max_new_tokens,
            group: self.stretch.n.max(self.stretch.m),
            // After its first turn, each attempt at a dialogue has a prompt of its own.
            prompts: self.stretch.contexts_per_step * self.stretch.n * if is_dialogue { self.stretch.m } else { 1 },
            lora: Some(self.lora_shape()),
            optimisers: crate::state::OPTIMISERS,
            // A separate Scaffolder has weights, and moments for its replay.
            more_arrays: self.stretch.snapshot_lag + 3 * usize::from(self.stretch.trains_own_adapter()),
            micro_batch_tokens: Some(self.memory.micro_batch_tokens).filter(|tokens| *tokens > 0),
            reuse_gib: self.memory.reuse_gib,
        }
    }

    /// On the rank's own GPU, if it has one.
    pub fn engine(&self, gpu: Option<usize>) -> Result<Engine> {
        let Gpu { graphs, fused_lora } = self.gpu;
        Ok(gpu
            .map_or(self.device, Device::Cuda)
            .open(self.precision)?
            .with_fast_paths(FastPaths { graphs, fused_lora }))
    }

    /// The plan for `work` within `memory.limit_gib`.
    pub fn plan(&self, architecture: &Architecture, hardware: Hardware, work: Workload) -> Plan {
        let limit =
            if self.memory.limit_gib > 0.0 { (self.memory.limit_gib * f64::from(1 << 30)) as u64 } else { u64::MAX };
        Plan::new(architecture, Hardware { bytes: hardware.bytes.min(limit), ..hardware }, work)
    }
}
