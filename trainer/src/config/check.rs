//! The range of each setting, and the settings that need each other.

use super::{Config, Scaffolder};
use anyhow::{Result, ensure};
use stretch_domains::{math, negotiation::Seller, or};
use stretch_model::LoraShape;

pub const MAX_GROUP: usize = 1024;
pub const MAX_TOKENS: usize = 1 << 20;
const MAX_COUNT: usize = 1_000_000;

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        let Self { stretch, optim, lora, replay, warmup, sampling, eval, .. } = self;
        for (key, value, range) in [
            ("epochs", self.epochs, 1..=MAX_COUNT),
            ("steps", self.steps, 0..=1000 * MAX_COUNT),
            ("budget_tokens", self.budget_tokens, 0..=MAX_COUNT * MAX_COUNT),
            ("stretch.n", stretch.n, 2..=MAX_GROUP),
            ("stretch.m", stretch.m, 2..=MAX_GROUP),
            ("stretch.contexts_per_step", stretch.contexts_per_step, 1..=4096),
            ("stretch.redraws", stretch.redraws, 0..=100),
            ("stretch.patience", stretch.patience, 1..=MAX_COUNT),
            ("stretch.grow_after", stretch.grow_after, 0..=MAX_COUNT),
            ("stretch.scaffolder_sft_steps", stretch.scaffolder_sft_steps, 0..=MAX_COUNT),
            ("stretch.snapshot_lag", stretch.snapshot_lag, 0..=16),
            ("stretch.flat_after", stretch.flat_after, 0..=MAX_GROUP),
            ("eval.during", eval.during, 0..=1000),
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
            ("stretch.floor", stretch.floor, 0.0..=1.0),
            ("stretch.novelty", stretch.novelty, 0.0..=1e3),
            ("stretch.repetition_penalty", stretch.repetition_penalty, 0.0..=1e3),
            ("stretch.invalid_reward", stretch.invalid_reward, -1e3..=0.0),
            ("stretch.wrong_reward", stretch.wrong_reward, -1e3..=0.0),
            ("stretch.malformed_reward", stretch.malformed_reward, -1e3..=0.0),
            ("the start of stretch.keep_p", stretch.keep_p[0], 0.0..=1.0),
            ("the end of stretch.keep_p", stretch.keep_p[1], stretch.keep_p[0]..=1.0),
            ("stretch.random_share", stretch.random_share, 0.0..=1.0),
            ("optim.kl", optim.kl, 0.0..=1e3),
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
            ("ranks.timeout_seconds", self.ranks.timeout_seconds, 1.0..=1e6),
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
        ensure!(stretch.flat_after != 1, "stretch.flat_after must be 0, or at least 2: one attempt is always flat");
        ensure!(
            stretch.scaffolder_sft_steps == 0 || stretch.has_own_adapter(),
            "stretch.scaffolder_sft_steps needs stretch.scaffolder=frozen or stretch.adapters=separate"
        );
        self.scaffolder.check("scaffolder")?;
        ensure!(
            stretch.scaffolder != Scaffolder::External || self.external_scaffolder().is_set(),
            "an external Scaffolder needs scaffolder.base_url and scaffolder.model, or a judge"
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
        self.math.check()?;
        self.custom.check()?;
        ensure!(
            self.math.verifier != math::Verifier::Judge || self.judge.is_set(),
            "math.verifier=judge needs judge.base_url and judge.model"
        );
        self.sandbox.check()
    }
}

pub fn check_temperature(name: &str, temperature: f64) -> Result<()> {
    ensure!(
        temperature == 0.0 || (0.01..=100.0).contains(&temperature),
        "{name} must be 0, or from 0.01 to 100, not {temperature}"
    );
    Ok(())
}
