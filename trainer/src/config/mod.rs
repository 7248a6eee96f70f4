//! A run's settings. configs/defaults.toml explains each key; layers.rs puts them together.

mod layers;

pub use layers::{Layers, defaults};

use crate::device::{Device, Precision};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use stretch_domains::{
    endpoint,
    negotiation::{self, Seller},
    or, sandbox,
};
use stretch_model::{Architecture, Engine, FastPaths, Hardware, LoraShape, Plan, Workload};

pub const MAX_GROUP: usize = 1024;
pub const MAX_TOKENS: usize = 1 << 20;
const MAX_COUNT: usize = 1_000_000;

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
        domain: DomainName, backbone: String, contexts: String, ablation: String, seed: u64, device: Device,
        precision: Precision, epochs: usize, steps: usize,
        stretch: Stretch, optim: Optim, lora: Lora, replay: Replay, warmup: Warmup, sampling: Sampling, eval: Eval,
        checkpoint: Checkpoint, memory: Memory, gpu: Gpu, or: or::Settings, sandbox: sandbox::Settings,
        negotiation: negotiation::Settings, judge: endpoint::Settings, seller: endpoint::Settings,
        endpoint: endpoint::Settings,
    }
    Stretch {
        n: usize, m: usize, contexts_per_step: usize, alpha: f64, target: f64, reward: Reward, scaffolder: Scaffolder,
        train_on_probes: bool, redraws: usize, patience: usize, grow_above: f64, grow_after: usize,
    }
    Optim {
        lr: f64, scaffolder_lr_scale: f64, schedule: Schedule, ramp: f64, clip: f64, max_gradient_norm: f64,
        weight_decay: f64,
    }
    Lora { rank: usize, alpha: f64, dropout: f64 }
    Replay { every: usize, lambda: f64, batch: usize, capacity: usize }
    Warmup { steps: usize, problems: usize, lr: f64 }
    Sampling { temperature: f64, max_new_tokens: usize, max_prompt_tokens: usize }
    Eval { size: usize, temperature: f64, rule: or::Rule }
    Checkpoint { every: usize }
    Memory { limit_gib: f64, micro_batch_tokens: usize, reuse_gib: f64 }
    Gpu { graphs: bool, fused_lora: bool }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DomainName {
    Or,
    Negotiation,
}

impl DomainName {
    pub fn name(self) -> &'static str {
        if self == Self::Or { "or" } else { "negotiation" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reward {
    Difficulty,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scaffolder {
    Trained,
    Frozen,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Cosine,
    Constant,
}

impl Config {
    fn check(&self) -> Result<()> {
        let Self { stretch, optim, lora, replay, warmup, sampling, eval, .. } = self;
        for (key, value, range) in [
            ("epochs", self.epochs, 1..=MAX_COUNT),
            ("steps", self.steps, 0..=1000 * MAX_COUNT),
            ("stretch.n", stretch.n, 2..=MAX_GROUP),
            ("stretch.m", stretch.m, 2..=MAX_GROUP),
            ("stretch.contexts_per_step", stretch.contexts_per_step, 1..=4096),
            ("stretch.redraws", stretch.redraws, 0..=100),
            ("stretch.patience", stretch.patience, 1..=MAX_COUNT),
            ("stretch.grow_after", stretch.grow_after, 1..=MAX_COUNT),
            ("lora.rank", lora.rank, 1..=LoraShape::MAX_RANK),
            ("replay.batch", replay.batch, 1..=MAX_COUNT),
            ("replay.capacity", replay.capacity, 1..=100_000),
            ("warmup.steps", warmup.steps, 0..=MAX_COUNT),
            ("warmup.problems", warmup.problems, 1..=4096),
            ("sampling.max_new_tokens", sampling.max_new_tokens, 1..=MAX_TOKENS),
            ("sampling.max_prompt_tokens", sampling.max_prompt_tokens, 1..=MAX_TOKENS),
            ("eval.size", eval.size, 0..=100_000),
            ("checkpoint.every", self.checkpoint.every, 1..=usize::MAX),
            ("memory.micro_batch_tokens", self.memory.micro_batch_tokens, 0..=MAX_TOKENS),
        ] {
            ensure!(value >= *range.start(), "{key} must be at least {}, not {value}", range.start());
            ensure!(value <= *range.end(), "{key} must be at most {}, not {value}", range.end());
        }
        for (key, value, range) in [
            ("stretch.alpha", stretch.alpha, 0.0..=100.0),
            ("stretch.grow_above", stretch.grow_above, 0.0..=1.0),
            ("optim.lr", optim.lr, 0.0..=1.0),
            ("optim.scaffolder_lr_scale", optim.scaffolder_lr_scale, 0.0..=1e3),
            ("optim.ramp", optim.ramp, 0.0..=1.0),
            ("optim.clip", optim.clip, 0.01..=1.0),
            ("optim.max_gradient_norm", optim.max_gradient_norm, 1e-6..=1e9),
            ("optim.weight_decay", optim.weight_decay, 0.0..=1.0),
            ("lora.alpha", lora.alpha, 1e-3..=1e6),
            ("lora.dropout", lora.dropout, 0.0..=0.9),
            ("replay.lambda", replay.lambda, 0.0..=1e3),
            ("warmup.lr", warmup.lr, 0.0..=1.0),
            ("sampling.temperature", sampling.temperature, 0.01..=100.0),
            ("memory.limit_gib", self.memory.limit_gib, 0.0..=1e6),
            ("memory.reuse_gib", self.memory.reuse_gib, 0.0..=1e6),
        ] {
            ensure!(range.contains(&value), "{key} must be from {} to {}, not {value}", range.start(), range.end());
        }
        ensure!(
            0.0 < stretch.target && stretch.target < 1.0,
            "stretch.target must lie strictly between 0 and 1, not {}",
            stretch.target
        );
        check_temperature("eval.temperature", eval.temperature)?;
        self.or.check()?;
        self.judge.check("judge")?;
        self.seller.check("seller")?;
        self.endpoint.check("endpoint")?;
        self.negotiation.check()?;
        ensure!(
            self.negotiation.seller != Seller::Endpoint || self.seller.is_set(),
            "negotiation.seller=endpoint needs seller.base_url and seller.model"
        );
        ensure!(
            self.or.verifier != or::Verifier::Judge || self.judge.is_set(),
            "or.verifier=judge needs judge.base_url and judge.model"
        );
        self.sandbox.check()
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

    pub fn workload(&self) -> Workload {
        Workload {
            prompt_tokens: self.sampling.max_prompt_tokens,
            new_tokens: self.sampling.max_new_tokens,
            group: self.stretch.n.max(self.stretch.m),
            // After its first turn, each attempt at a dialogue has a prompt of its own.
            prompts: self.stretch.contexts_per_step
                * self.stretch.n
                * if self.domain == DomainName::Or { 1 } else { self.stretch.m },
            lora: Some(self.lora_shape()),
            optimisers: crate::state::OPTIMISERS,
            micro_batch_tokens: Some(self.memory.micro_batch_tokens).filter(|tokens| *tokens > 0),
            reuse_gib: self.memory.reuse_gib,
        }
    }

    pub fn engine(&self) -> Result<Engine> {
        let Gpu { graphs, fused_lora } = self.gpu;
        Ok(self.device.open(self.precision)?.with_fast_paths(FastPaths { graphs, fused_lora }))
    }

    /// The plan for `work` within `memory.limit_gib`.
    pub fn plan(&self, architecture: &Architecture, hardware: Hardware, work: Workload) -> Plan {
        let limit =
            if self.memory.limit_gib > 0.0 { (self.memory.limit_gib * f64::from(1 << 30)) as u64 } else { u64::MAX };
        Plan::new(architecture, Hardware { bytes: hardware.bytes.min(limit), ..hardware }, work)
    }
}

pub fn check_temperature(name: &str, temperature: f64) -> Result<()> {
    ensure!(
        temperature == 0.0 || (0.01..=100.0).contains(&temperature),
        "{name} must be 0, or from 0.01 to 100, not {temperature}"
    );
    Ok(())
}
