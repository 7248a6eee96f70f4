//! The tables that any trainer has: `[optim]`, `[lora]`, `[sampling]` and `[eval]`.

use super::{
    ranges::{MAX_TOKENS, check_count, check_number, check_temperature},
    template::{Date, Thinking},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use stretch_domains::or;
use stretch_model::{LoraShape, StepSize, TemplateOptions};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Optim {
    /// The Learner's peak rate.
    pub lr: f64,
    /// The Scaffolder's rate, as a multiple of the Learner's.
    pub scaffolder_lr_scale: f64,
    pub schedule: Schedule,
    /// The share of the steps over which the rate rises from 0.
    pub ramp: f64,
    pub loss: LossUnit,
    /// The weight of the KL divergence from the backbone.
    pub kl: f64,
    /// GRPO's limit on how far the ratio of probabilities counts, either side of 1.
    pub clip: f64,
    /// A longer gradient is scaled down to this.
    pub max_gradient_norm: f64,
    pub weight_decay: f64,
}

/// How the rate goes on after its ramp.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Cosine,
    Constant,
}

/// What has one ratio, and what the loss is a mean over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LossUnit {
    Token,
    Sequence,
}

impl Optim {
    pub(super) fn check(&self) -> Result<()> {
        check_number("optim.lr", self.lr, 0.0..=1.0)?;
        check_number("optim.scaffolder_lr_scale", self.scaffolder_lr_scale, 0.0..=1e3)?;
        check_number("optim.ramp", self.ramp, 0.0..=1.0)?;
        check_number("optim.kl", self.kl, 0.0..=1e3)?;
        check_number("optim.clip", self.clip, 0.01..=1.0)?;
        check_number("optim.max_gradient_norm", self.max_gradient_norm, 1e-6..=1e9)?;
        check_number("optim.weight_decay", self.weight_decay, 0.0..=1.0)
    }

    pub fn step_size(&self, rate: f64) -> StepSize {
        StepSize { rate, weight_decay: self.weight_decay, max_gradient_norm: self.max_gradient_norm }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lora {
    pub rank: usize,
    /// The adapter's product is scaled by alpha / rank.
    pub alpha: f64,
    /// In replay only.
    pub dropout: f64,
}

impl Lora {
    pub(super) fn check(&self) -> Result<()> {
        check_count("lora.rank", self.rank, 1..=LoraShape::MAX_RANK)?;
        check_number("lora.alpha", self.alpha, 1e-3..=1e6)?;
        check_number("lora.dropout", self.dropout, 0.0..=0.9)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sampling {
    pub temperature: f64,
    /// In one message.
    pub max_new_tokens: usize,
    /// A longer context is skipped and counted.
    pub max_prompt_tokens: usize,
    pub thinking: Thinking,
    pub date: Date,
}

impl Sampling {
    pub(super) fn check(&self) -> Result<()> {
        check_number("sampling.temperature", self.temperature, 0.01..=100.0)?;
        check_count("sampling.max_new_tokens", self.max_new_tokens, 1..=MAX_TOKENS)?;
        check_count("sampling.max_prompt_tokens", self.max_prompt_tokens, 1..=MAX_TOKENS)
    }

    pub fn template(&self) -> TemplateOptions {
        TemplateOptions { thinking: self.thinking.0, clock: self.date.0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Eval {
    /// Held-out problems. With 0, a run evaluates nothing and `stretch eval` takes all.
    pub size: usize,
    /// Evaluations spread over self-play, besides those before and after it.
    pub during: usize,
    /// 0 takes the likeliest token.
    pub temperature: f64,
    /// How `stretch eval` matches an optimum to its label.
    pub rule: or::Rule,
}

impl Eval {
    pub(super) fn check(&self) -> Result<()> {
        check_count("eval.size", self.size, 0..=100_000)?;
        check_count("eval.during", self.during, 0..=1000)?;
        check_temperature("eval.temperature", self.temperature)
    }
}
