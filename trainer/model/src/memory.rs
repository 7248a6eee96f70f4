//! The memory plan: what a job needs at its largest, and the limits that keep it within a budget.

use crate::{Architecture, LoraShape, kept::Kept};
use anyhow::{Result, ensure};
use std::fmt;
use stretch_kernels::{Precision, Span};

/// On a GPU, a pass of this many tokens fills the card, and a longer one gains nothing.
const GPU_BATCH_TOKENS: usize = 16_384;
const GPU_MIN_BATCH_TOKENS: usize = 512;
const GPU_ROWS: usize = 512;
/// Where memory is short, the logits are made in smaller pieces.
const GPU_HEAD_ROWS: [usize; 4] = [1024, 512, 256, 128];
const GPU_MIN_HEAD_ROWS: usize = 64;

const CPU_BATCH_TOKENS: usize = 768;
const CPU_MIN_GROUP_TOKENS: usize = 4096;
const CPU_ROWS: usize = 192;
const CPU_HEAD_ROWS: usize = 192;

/// What a GPU adds to each product's input for the adapter.
const ADAPTER_COLUMNS: usize = 64;
/// A tenth is left for the allocator's waste.
const USABLE_SHARE: f64 = 0.9;

const BF16_BYTES: f64 = 2.0;
const F32_BYTES: f64 = 4.0;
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

/// The terms of a plan. Every `f64` is in bytes, unless its name says otherwise.
struct Costs<'a> {
    architecture: &'a Architecture,
    hardware: Hardware,
    work: Workload,
}

struct UpdatePlan {
    micro_batch_tokens: usize,
    group_tokens: usize,
    kept_tokens: usize,
    recomputes: bool,
    bytes: f64,
}

struct SamplingPlan {
    rows: usize,
    cache_tokens: usize,
    bytes: f64,
}

impl Costs<'_> {
    fn is_bf16(&self) -> bool {
        self.hardware.precision == Precision::Bf16
    }

    fn trains(&self) -> bool {
        self.work.optimisers > 0
    }

    fn rank(&self) -> usize {
        self.work.lora.map_or(0, |lora| lora.rank)
    }

    /// The longest prompt, with this many of the longest answer.
    fn span(&self, answers: usize) -> Span {
        Span { prefix: self.work.prompt_tokens, branches: vec![self.work.new_tokens; answers] }
    }

    fn largest_group_tokens(&self) -> usize {
        self.span(self.work.group).tokens()
    }

    /// One number of an activation.
    fn activation(&self) -> f64 {
        if self.hardware.gpu && self.is_bf16() { BF16_BYTES } else { F32_BYTES }
    }

    fn weights(&self) -> f64 {
        let hidden = self.architecture.hidden as f64;
        let stays_bf16 = !self.hardware.gpu && self.architecture.saved_as_bf16;

        let embedding_parameters = self.architecture.vocabulary as f64 * hidden;
        let embedding_number = if stays_bf16 { BF16_BYTES } else { self.activation() };
        let embedding = embedding_parameters * embedding_number;

        // The head has the embedding's shape.
        let product_parameters = self.architecture.layer_parameters() as f64 + embedding_parameters;
        let product_number = if self.is_bf16() || stays_bf16 { BF16_BYTES } else { F32_BYTES };
        // A CPU packs each product's weight twice, once for each direction; a GPU adds columns for the adapter.
        let packing_factor = if self.hardware.gpu { 1.0 + ADAPTER_COLUMNS as f64 / hidden } else { 2.0 };
        let products = product_parameters * product_number * packing_factor;

        embedding + products
    }

    /// How many arrays of the adapter's size exist at once.
    fn adapter_arrays(&self) -> usize {
        let weights_and_working_copies = 4;
        if !self.trains() {
            return weights_and_working_copies;
        }
        let gradient = 1;
        let snapshots = 2;
        let moments = 2 * self.work.optimisers;
        let state = moments + self.work.more_arrays;
        let copied_to_save = if self.hardware.gpu { 0 } else { state };
        weights_and_working_copies + gradient + snapshots + state + copied_to_save
    }

    fn adapter(&self) -> f64 {
        let Some(lora) = self.work.lora else { return 0.0 };
        F32_BYTES * self.adapter_arrays() as f64 * lora.parameters(self.architecture) as f64
    }

    fn runtime(&self) -> f64 {
        let gib = if self.hardware.gpu { 3.0 } else { 0.4 };
        gib * GIB
    }

    /// One token's keys and values, in all layers.
    fn cache_slot(&self) -> f64 {
        let layers = self.architecture.layers as f64;
        2.0 * layers * self.architecture.heads.kv_width() as f64 * self.activation()
    }

    /// What `Kept` holds for one token.
    fn reused_per_token(&self) -> f64 {
        let number = if self.is_bf16() { BF16_BYTES } else { F32_BYTES };
        let layer_width = Kept::width(self.architecture, self.rank());
        let all_layers = self.architecture.layers as f64 * layer_width as f64 * number;
        let last_output = F32_BYTES * self.architecture.hidden as f64;
        all_layers + last_output
    }

    fn reused_tokens(&self) -> usize {
        if self.hardware.gpu {
            return 0;
        }
        (self.work.reuse_gib * GIB / self.reused_per_token()) as usize
    }

    fn reused(&self) -> f64 {
        let sampled_tokens = self.largest_group_tokens() * self.work.prompts;
        self.reused_tokens().min(sampled_tokens) as f64 * self.reused_per_token()
    }

    /// What one layer's `Tape` holds for one token.
    fn tape_per_token(&self) -> f64 {
        let heads = self.architecture.heads;
        // The input, the outputs of the two norms, `update` and `middle`.
        let residual_stream = 5 * self.architecture.hidden;
        // Gate, up and their product.
        let feed_forward = 3 * self.architecture.feed_forward;
        // Before and after the rotation.
        let qkv = 2 * heads.fused_width();
        let normed_qkv = if self.architecture.family.head_norm { heads.fused_width() } else { 0 };
        let attended = heads.query_width();
        // A layer has seven projections, fused into four products.
        let low_rank = 7 * self.rank();
        let added_columns = 4 * ADAPTER_COLUMNS;
        let width = residual_stream + feed_forward + qkv + normed_qkv + attended + low_rank + added_columns;
        self.activation() * width as f64
    }

    /// Attention's scores in f32, and its probabilities, for `tokens` of `span`.
    fn scores(&self, tokens: usize, span: &Span) -> f64 {
        let heads = self.architecture.heads;
        let scores_per_token = span.width() * heads.kv * heads.group;
        tokens as f64 * scores_per_token as f64 * (F32_BYTES + self.activation())
    }

    /// What the backward pass needs for the head: logits in f32, their gradient, and a margin.
    fn head(&self, rows: usize) -> f64 {
        let margin = 2.0;
        let per_logit = F32_BYTES + margin + self.activation();
        rows as f64 * self.architecture.vocabulary as f64 * per_logit
    }

    /// What the backward pass needs for each token, beside the tapes.
    fn working_per_token(&self) -> f64 {
        let activations = 3.0 * self.tape_per_token();
        let scores = 2.0 * self.scores(1, &self.span(1));
        activations + scores
    }

    /// On a CPU, batches do not depend on free memory, so that results do not. A GPU takes the most whose tapes fit.
    fn micro_batch_tokens(&self, room: f64) -> usize {
        if let Some(tokens) = self.work.micro_batch_tokens {
            return tokens;
        }
        if !self.hardware.gpu {
            return CPU_BATCH_TOKENS;
        }
        let tapes_per_token = self.architecture.layers as f64 * self.tape_per_token();
        let fitting = (room / (self.working_per_token() + tapes_per_token)) as usize;
        fitting.clamp(GPU_MIN_BATCH_TOKENS, GPU_BATCH_TOKENS)
    }

    fn plan_update(&self, spare: f64, head_rows: usize) -> UpdatePlan {
        let layers = self.architecture.layers as f64;
        let head = self.head(head_rows);
        let room = spare - head;

        let micro_batch_tokens = self.micro_batch_tokens(room);
        let group_tokens =
            if self.hardware.gpu { micro_batch_tokens } else { micro_batch_tokens.max(CPU_MIN_GROUP_TOKENS) };
        let group_part_tokens = self.largest_group_tokens().min(group_tokens);
        let one_answer_tokens = self.span(1).tokens();
        let batch_tokens = micro_batch_tokens.max(group_part_tokens).max(one_answer_tokens) as f64;

        let working = self.working_per_token() * batch_tokens;
        let fitting_tokens = (room - working) / (layers * self.tape_per_token());
        let kept_tokens = fitting_tokens.clamp(0.0, batch_tokens).round();
        // A layer stores its tape or, where it will be recomputed, only its input.
        let tape = kept_tokens * self.tape_per_token();
        let input = batch_tokens * self.architecture.hidden as f64 * self.activation();
        let stored = tape.max(input) * layers;

        UpdatePlan {
            micro_batch_tokens,
            group_tokens,
            kept_tokens: kept_tokens as usize,
            recomputes: self.trains() && kept_tokens < batch_tokens,
            bytes: if self.trains() { head + working + stored } else { 0.0 },
        }
    }

    fn prefill(&self, micro_batch_tokens: usize) -> f64 {
        let prompt_tokens = self.work.prompt_tokens;
        let activations = self.tape_per_token() * micro_batch_tokens.max(prompt_tokens) as f64;
        activations + self.scores(prompt_tokens, &self.span(0))
    }

    /// The buffers of a step.
    fn decode(&self, rows: usize) -> f64 {
        let answers = self.work.prompts * self.work.group;
        let running = answers.min(rows).max(self.work.group);
        let padded_rows = running.next_multiple_of(32);
        let logits = F32_BYTES * self.architecture.vocabulary as f64;
        padded_rows as f64 * (self.tape_per_token() + logits)
    }

    fn plan_sampling(&self, spare: f64, micro_batch_tokens: usize) -> SamplingPlan {
        let rows = if self.hardware.gpu { GPU_ROWS } else { CPU_ROWS };
        let slot = self.cache_slot();
        let pinned_slots = self.reused() / self.reused_per_token() * slot;
        let beside_cache = self.prefill(micro_batch_tokens) + self.decode(rows) + pinned_slots;

        let group_tokens = self.largest_group_tokens();
        let groups_in_rows = rows.div_ceil(self.work.group.max(1));
        let useful_tokens = group_tokens * self.work.prompts.min(groups_in_rows);
        let fitting_tokens = ((spare - beside_cache) / slot) as usize;
        let cache_tokens = fitting_tokens.min(useful_tokens).max(group_tokens);

        SamplingPlan { rows, cache_tokens, bytes: beside_cache + cache_tokens as f64 * slot }
    }
}

impl Plan {
    pub fn new(architecture: &Architecture, hardware: Hardware, work: Workload) -> Self {
        let costs = Costs { architecture, hardware, work };
        if !hardware.gpu {
            return Self::with_head_rows(&costs, CPU_HEAD_ROWS);
        }
        for head_rows in GPU_HEAD_ROWS {
            let plan = Self::with_head_rows(&costs, head_rows);
            if plan.fits() {
                return plan;
            }
        }
        Self::with_head_rows(&costs, GPU_MIN_HEAD_ROWS)
    }

    fn with_head_rows(costs: &Costs, head_rows: usize) -> Self {
        let budget = costs.hardware.bytes as f64;
        let weights = costs.weights();
        let adapter = costs.adapter();
        let runtime = costs.runtime();
        let reused = costs.reused();

        // Sampling and the update take turns, so each may have all of this.
        let spare = (budget - weights - adapter - runtime - reused).max(0.0) * USABLE_SHARE;
        let update = costs.plan_update(spare, head_rows);
        let sampling = costs.plan_sampling(spare, update.micro_batch_tokens);

        Self {
            limits: Limits {
                micro_batch_tokens: update.micro_batch_tokens,
                group_tokens: update.group_tokens,
                kept_tokens: update.kept_tokens,
                cache_tokens: sampling.cache_tokens,
                rows: sampling.rows,
                reused_tokens: costs.reused_tokens(),
                head_rows,
            },
            weights,
            adapter,
            runtime,
            reused,
            sampling: sampling.bytes,
            update: update.bytes,
            budget,
            recomputes: update.recomputes,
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

fn write_line(f: &mut fmt::Formatter, name: &str, bytes: f64, note: &str) -> fmt::Result {
    let line = format!("  {name:<26}{:>7.1} GiB  {note}", bytes / GIB);
    writeln!(f, "{}", line.trim_end())
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Limits { micro_batch_tokens, kept_tokens, cache_tokens, .. } = self.limits;
        let sampling_note = format!("a cache of {cache_tokens} tokens");
        let update_note = if self.recomputes {
            format!("batches of {micro_batch_tokens} tokens, recomputed by layer above {kept_tokens}")
        } else {
            format!("batches of {micro_batch_tokens} tokens, no recomputation")
        };
        let verdict = if self.fits() { "fits" } else { "does not fit" };
        let peak_note = format!("{verdict} in {:.1} GiB", self.budget / GIB);

        write_line(f, "frozen weights", self.weights, "")?;
        write_line(f, "adapter and optimisers", self.adapter, "")?;
        write_line(f, "runtime", self.runtime, "")?;
        write_line(f, "the sampler's activations", self.reused, "")?;
        write_line(f, "while sampling", self.sampling, &sampling_note)?;
        write_line(f, "while updating", self.update, &update_note)?;
        write_line(f, "peak", self.peak(), &peak_note)
    }
}
