//! The memory plan: what a job needs at its largest, and the limits that keep it within a budget.

use crate::{Architecture, LoraShape};
use anyhow::{Result, ensure};
use std::fmt;
use stretch_kernels::{Precision, Span};

/// Answers that advance together, unless one prompt has more.
pub(crate) const MAX_ROWS: usize = 512;
const GIB: f64 = (1u64 << 30) as f64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens packed into one pass. A larger group is not split. This sets the order in which gradients add up.
    pub micro_batch_tokens: usize,
    /// A batch with more tokens recomputes each layer in the backward pass.
    pub kept_tokens: usize,
    /// Slots in the sampler's cache.
    pub cache_tokens: usize,
    /// Rows whose logits exist at once.
    pub head_rows: usize,
}

#[derive(Clone, Copy)]
pub struct Hardware {
    pub gpu: bool,
    pub precision: Precision,
    pub bytes: u64,
}

/// The largest work that a job may do.
#[derive(Clone, Copy, Default)]
pub struct Workload {
    pub prompt_tokens: usize,
    pub new_tokens: usize,
    /// Answers to one prompt.
    pub group: usize,
    /// Prompts sampled together.
    pub prompts: usize,
    pub lora: Option<LoraShape>,
    /// 0 if nothing is trained.
    pub optimisers: usize,
    /// `None` takes what suits the device.
    pub micro_batch_tokens: Option<usize>,
}

pub struct Plan {
    pub limits: Limits,
    weights: f64,
    adapter: f64,
    runtime: f64,
    sampling: f64,
    update: f64,
    budget: f64,
    recomputes: bool,
}

impl Plan {
    pub fn new(architecture: &Architecture, hardware: Hardware, work: Workload) -> Self {
        let (gpu, bf16) = (hardware.gpu, hardware.precision == Precision::Bf16);
        let activation = if gpu && bf16 { 2.0 } else { 4.0 };
        let weight = if bf16 || (!gpu && architecture.saved_as_bf16) { 2.0 } else { 4.0 };
        let heads = architecture.heads;
        let [layers, h, f, v] =
            [architecture.layers, architecture.hidden, architecture.feed_forward, architecture.vocabulary]
                .map(|x| x as f64);

        // A CPU packs each product's weight twice, once for each direction.
        let embedding = v * h * if architecture.saved_as_bf16 { 2.0 } else { 4.0 };
        let weights =
            embedding + (architecture.layer_parameters() as f64 + v * h) * weight * if gpu { 1.0 } else { 2.0 };
        // Weights and working copy; in training the gradient, two snapshots and the moments, which a CPU copies to save.
        let state = 2.0 * work.optimisers as f64;
        let copies = if work.optimisers == 0 { 2.0 } else { 5.0 + state + if gpu { 0.0 } else { state } };
        let adapter = work.lora.map_or(0.0, |lora| 4.0 * copies * lora.parameters(architecture) as f64);
        let runtime = if gpu { 3.0 } else { 0.4 } * GIB;
        let (budget, fixed) = (hardware.bytes as f64, weights + adapter + runtime);
        // A tenth is left for the allocator's waste.
        let spare = (budget - fixed).max(0.0) * 0.9;

        let micro_batch_tokens = work.micro_batch_tokens.unwrap_or(if gpu { 8192 } else { 768 });
        let head_rows = if gpu { 1024 } else { 192 };
        let lora_rank = work.lora.map_or(0, |lora| lora.rank);
        let layer_token =
            activation * (4.0 * h + 3.0 * f + (heads.fused_width() + heads.query_width() + 7 * lora_rank) as f64);
        let scores = |span: &Span| {
            span.tokens() as f64 * span.width() as f64 * (heads.kv * heads.group) as f64 * (4.0 + activation)
        };
        let group = Span { prefix: work.prompt_tokens, branches: vec![work.new_tokens; work.group] };

        let slot = 2.0 * layers * heads.kv_width() as f64 * activation;
        let prompt = Span { prefix: work.prompt_tokens, branches: vec![] };
        let prefill = 2.0 * layer_token * micro_batch_tokens.max(prompt.prefix) as f64 + scores(&prompt);
        let beside_cache =
            prefill + 4.0 * v * (work.prompts * work.group).min(MAX_ROWS).max(work.group).max(head_rows) as f64;
        let cache_tokens =
            (((spare - beside_cache) / slot) as usize).min(group.tokens() * work.prompts).max(group.tokens());

        let tokens = micro_batch_tokens.max(group.tokens()) as f64;
        let backward = 3.0 * layer_token * tokens + 2.0 * scores(&group) + head_rows as f64 * v * (6.0 + activation);
        let kept_tokens = ((spare - backward) / (layers * layer_token)).clamp(0.0, tokens);
        let stored = (kept_tokens * layer_token).max(tokens * h * activation) * layers;

        Self {
            limits: Limits { micro_batch_tokens, kept_tokens: kept_tokens as usize, cache_tokens, head_rows },
            weights,
            adapter,
            runtime,
            sampling: beside_cache + cache_tokens as f64 * slot,
            update: if work.optimisers == 0 { 0.0 } else { backward + stored },
            budget,
            recomputes: work.optimisers > 0 && kept_tokens < tokens,
        }
    }

    fn peak(&self) -> f64 {
        self.weights + self.adapter + self.runtime + self.sampling.max(self.update)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.peak() <= self.budget,
            "this cannot fit in memory: it needs {:.1} GiB and has {:.1}. Take a smaller model or a larger device, \
             or fewer and shorter answers (stretch.m, sampling.max_new_tokens, sampling.max_prompt_tokens)",
            self.peak() / GIB,
            self.budget / GIB
        );
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Limits { micro_batch_tokens, kept_tokens, cache_tokens, .. } = self.limits;
        let update = match self.recomputes {
            true => format!("batches of {micro_batch_tokens} tokens, recomputed by layer above {kept_tokens}"),
            false => format!("batches of {micro_batch_tokens} tokens, no recomputation"),
        };
        let verdict = if self.peak() <= self.budget { "fits" } else { "does not fit" };
        for (name, bytes, note) in [
            ("frozen weights", self.weights, String::new()),
            ("adapter and optimisers", self.adapter, String::new()),
            ("runtime", self.runtime, String::new()),
            ("while sampling", self.sampling, format!("a cache of {cache_tokens} tokens")),
            ("while updating", self.update, update),
            ("peak", self.peak(), format!("{verdict} in {:.1} GiB", self.budget / GIB)),
        ] {
            writeln!(f, "{}", format!("  {name:<24}{:>7.1} GiB  {note}", bytes / GIB).trim_end())?;
        }
        Ok(())
    }
}
