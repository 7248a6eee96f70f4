//! The memory plan: what a job needs at its largest, and the limits that keep it within a budget.

use crate::{Architecture, LoraShape, kept::Kept};
use anyhow::{Result, ensure};
use std::fmt;
use stretch_kernels::{Precision, Span};

/// On a GPU, a pass of this many tokens fills the card, and a longer one gains nothing.
const GPU_BATCH_TOKENS: usize = 16_384;
const GIB: f64 = (1u64 << 30) as f64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens packed into one pass, unless one group has more. This sets the order in which gradients add up.
    pub micro_batch_tokens: usize,
    /// A group with more tokens is split, and each part computes the prompt.
    pub group_tokens: usize,
    /// A batch with more tokens recomputes each layer in the backward pass.
    pub kept_tokens: usize,
    /// Slots in the sampler's cache.
    pub cache_tokens: usize,
    /// Answers that advance together, unless one prompt has more.
    pub rows: usize,
    /// Further slots, whose activations the sampler keeps for the update.
    pub reused_tokens: usize,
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
    /// Adapter-sized arrays beyond the usual, such as lagged snapshots.
    pub more_arrays: usize,
    /// `None` takes what suits the device.
    pub micro_batch_tokens: Option<usize>,
    /// Room for the sampler's activations, on a CPU.
    pub reuse_gib: f64,
}

pub struct Plan {
    pub limits: Limits,
    weights: f64,
    adapter: f64,
    runtime: f64,
    reused: f64,
    sampling: f64,
    update: f64,
    budget: f64,
    recomputes: bool,
}

impl Plan {
    pub fn new(architecture: &Architecture, hardware: Hardware, work: Workload) -> Self {
        let with = |head_rows| Self::with_head_rows(architecture, hardware, work, head_rows);
        if !hardware.gpu {
            return with(192);
        }
        // Where memory is short, the logits are made in smaller pieces.
        [1024, 512, 256, 128].into_iter().map(with).find(Self::fits).unwrap_or_else(|| with(64))
    }

    fn with_head_rows(architecture: &Architecture, hardware: Hardware, work: Workload, head_rows: usize) -> Self {
        let (gpu, bf16) = (hardware.gpu, hardware.precision == Precision::Bf16);
        let activation = if gpu && bf16 { 2.0 } else { 4.0 };
        let weight = if bf16 || (!gpu && architecture.saved_as_bf16) { 2.0 } else { 4.0 };
        let heads = architecture.heads;
        let [layers, h, f, v] =
            [architecture.layers, architecture.hidden, architecture.feed_forward, architecture.vocabulary]
                .map(|x| x as f64);

        // A CPU packs each product's weight twice, once for each direction; a GPU adds columns for the adapter.
        let embedding = v * h * if architecture.saved_as_bf16 && !gpu { 2.0 } else { activation };
        let weights = embedding
            + (architecture.layer_parameters() as f64 + v * h) * weight * if gpu { 1.0 + 64.0 / h } else { 2.0 };
        // Weights and working copies; in training the gradient, two snapshots and the moments, which a CPU copies to save.
        let state = (2 * work.optimisers + work.more_arrays) as f64;
        let copies = if work.optimisers == 0 { 4.0 } else { 7.0 + state + if gpu { 0.0 } else { state } };
        let adapter = work.lora.map_or(0.0, |lora| 4.0 * copies * lora.parameters(architecture) as f64);
        let runtime = if gpu { 3.0 } else { 0.4 } * GIB;
        let rank = work.lora.map_or(0, |lora| lora.rank);
        let span = |answers: usize| Span { prefix: work.prompt_tokens, branches: vec![work.new_tokens; answers] };
        let (group, slot) = (span(work.group).tokens(), 2.0 * layers * heads.kv_width() as f64 * activation);
        let reused_token = layers * Kept::width(architecture, rank) as f64 * if bf16 { 2.0 } else { 4.0 } + 4.0 * h;
        let reused_tokens = if gpu { 0 } else { (work.reuse_gib * GIB / reused_token) as usize };
        let reused = reused_tokens.min(group * work.prompts) as f64 * reused_token;
        let budget = hardware.bytes as f64;
        // A tenth is left for the allocator's waste.
        let spare = (budget - weights - adapter - runtime - reused).max(0.0) * 0.9;

        let rows = if gpu { 512 } else { 192 };
        let normed_qkv = if architecture.family.head_norm { heads.fused_width() as f64 } else { 0.0 };
        let layer_token = activation
            * (5.0 * h
                + 3.0 * f
                + normed_qkv
                + (2 * heads.fused_width() + heads.query_width() + 7 * rank + 256) as f64);
        let scores =
            |tokens: f64, span: &Span| tokens * (span.width() * heads.kv * heads.group) as f64 * (4.0 + activation);
        // What the backward pass needs beside the tapes: this for the head, and this for each token.
        let (head, working) =
            (head_rows as f64 * v * (6.0 + activation), 3.0 * layer_token + 2.0 * scores(1.0, &span(1)));
        // On a CPU, batches do not depend on free memory, so that results do not. A GPU takes the most whose tapes fit.
        let fitting = ((spare - head) / (working + layers * layer_token)) as usize;
        let micro_batch_tokens =
            work.micro_batch_tokens.unwrap_or(if gpu { fitting.clamp(512, GPU_BATCH_TOKENS) } else { 768 });
        let group_tokens = if gpu { micro_batch_tokens } else { micro_batch_tokens.max(4096) };
        let tokens = micro_batch_tokens.max(group.min(group_tokens)).max(span(1).tokens()) as f64;
        let kept_tokens = ((spare - head - working * tokens) / (layers * layer_token)).clamp(0.0, tokens).round();
        let stored = (kept_tokens * layer_token).max(tokens * h * activation) * layers;

        let live_rows = (work.prompts * work.group).min(rows).max(work.group).next_multiple_of(32) as f64;
        let prefill = layer_token * micro_batch_tokens.max(work.prompt_tokens) as f64
            + scores(work.prompt_tokens as f64, &span(0));
        let beside_cache = prefill + live_rows * (layer_token + 4.0 * v) + reused / reused_token * slot;
        let useful = group * work.prompts.min(rows.div_ceil(work.group.max(1)));
        let cache_tokens = (((spare - beside_cache) / slot) as usize).min(useful).max(group);

        let kept = kept_tokens as usize;
        Self {
            limits: Limits {
                micro_batch_tokens,
                group_tokens,
                kept_tokens: kept,
                cache_tokens,
                rows,
                reused_tokens,
                head_rows,
            },
            weights,
            adapter,
            runtime,
            reused,
            sampling: beside_cache + cache_tokens as f64 * slot,
            update: if work.optimisers == 0 { 0.0 } else { head + working * tokens + stored },
            budget,
            recomputes: work.optimisers > 0 && kept_tokens < tokens,
        }
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak() as u64
    }

    fn peak(&self) -> f64 {
        self.weights + self.adapter + self.runtime + self.reused + self.sampling.max(self.update)
    }

    fn fits(&self) -> bool {
        self.peak() <= self.budget
    }

    pub fn check(&self) -> Result<()> {
        // Rounded apart, so that the two never read the same.
        let needed = (self.peak() / GIB * 10.0).ceil() / 10.0;
        let available = (self.budget / GIB * 10.0).floor() / 10.0;
        ensure!(
            self.fits(),
            "this cannot fit in memory: it needs {needed:.1} GiB and has {available:.1}. Take a smaller model or a larger device, \
             or fewer and shorter answers (stretch.m, sampling.max_new_tokens, sampling.max_prompt_tokens){}",
            if self.reused > 0.0 { ", or set memory.reuse_gib = 0" } else { "" }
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
        let verdict = if self.fits() { "fits" } else { "does not fit" };
        for (name, bytes, note) in [
            ("frozen weights", self.weights, String::new()),
            ("adapter and optimisers", self.adapter, String::new()),
            ("runtime", self.runtime, String::new()),
            ("the sampler's activations", self.reused, String::new()),
            ("while sampling", self.sampling, format!("a cache of {cache_tokens} tokens")),
            ("while updating", self.update, update),
            ("peak", self.peak(), format!("{verdict} in {:.1} GiB", self.budget / GIB)),
        ] {
            writeln!(f, "{}", format!("  {name:<26}{:>7.1} GiB  {note}", bytes / GIB).trim_end())?;
        }
        Ok(())
    }
}
