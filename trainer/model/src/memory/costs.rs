//! The terms of a plan. Every `f64` is in bytes, unless its name says otherwise.

use super::{GIB, Hardware, Workload};
use crate::{Architecture, kept::Kept};
use stretch_kernels::{EXTRA_ITEMS_PER_TILE, FastPath, Precision, Span};

/// What a GPU adds to each product's input for the adapter.
const ADAPTER_COLUMNS: usize = 64;
const BF16_BYTES: f64 = 2.0;
const F32_BYTES: f64 = 4.0;

pub(super) struct Costs<'a> {
    pub architecture: &'a Architecture,
    pub hardware: Hardware,
    pub work: Workload,
}

impl Costs<'_> {
    fn is_bf16(&self) -> bool {
        self.hardware.precision == Precision::Bf16
    }

    pub fn trains(&self) -> bool {
        self.work.optimisers > 0
    }

    pub fn takes(&self, path: FastPath) -> bool {
        let Hardware { gpu, precision, fast, .. } = self.hardware;
        gpu && fast.has(path) && path.obstacle(precision, self.architecture.heads).is_none()
    }

    /// Only the twin of flash attention does.
    fn stores_scores(&self) -> bool {
        self.hardware.gpu && !self.takes(FastPath::FlashAttention)
    }

    fn rank(&self) -> usize {
        self.work.lora.map_or(0, |lora| lora.rank)
    }

    /// The longest prompt, with this many of the longest answer.
    pub fn span(&self, answers: usize) -> Span {
        Span { prefix: self.work.prompt_tokens, branches: vec![self.work.new_tokens; answers] }
    }

    pub fn largest_group_tokens(&self) -> usize {
        self.span(self.work.group).tokens()
    }

    /// One number of an activation.
    pub fn activation(&self) -> f64 {
        if self.hardware.gpu && self.is_bf16() { BF16_BYTES } else { F32_BYTES }
    }

    pub fn weights(&self) -> f64 {
        let hidden = self.architecture.hidden as f64;
        let stays_bf16 = !self.hardware.gpu && self.architecture.saved_as_bf16;

        let embedding_parameters = self.architecture.vocabulary as f64 * hidden;
        let embedding_number = if stays_bf16 { BF16_BYTES } else { self.activation() };
        let embedding = embedding_parameters * embedding_number;

        // The head has the embedding's shape.
        let product_parameters = self.architecture.layer_parameters() as f64 + embedding_parameters;
        let product_number = if self.is_bf16() || stays_bf16 { BF16_BYTES } else { F32_BYTES };
        // A GPU adds columns for the adapter.
        let packing_factor = if self.hardware.gpu { 1.0 + ADAPTER_COLUMNS as f64 / hidden } else { 1.0 };
        let products = product_parameters * product_number * packing_factor;

        let fp8_copy = if self.takes(FastPath::Fp8) { self.architecture.layer_parameters() as f64 } else { 0.0 };

        embedding + products + fp8_copy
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

    pub fn adapter(&self) -> f64 {
        let Some(lora) = self.work.lora else { return 0.0 };
        F32_BYTES * self.adapter_arrays() as f64 * lora.parameters(self.architecture) as f64
    }

    pub fn runtime(&self) -> f64 {
        let gib = if self.hardware.gpu { 3.0 } else { 0.4 };
        gib * GIB
    }

    /// One token's keys and values, in all layers.
    pub fn cache_slot(&self) -> f64 {
        let layers = self.architecture.layers as f64;
        2.0 * layers * self.architecture.heads.kv_width() as f64 * self.activation()
    }

    /// What one layer leaves of one token for the backward pass.
    pub fn stored_per_token(&self) -> f64 {
        if self.hardware.gpu {
            return self.tape_per_token();
        }
        let number = if self.is_bf16() { BF16_BYTES } else { F32_BYTES };
        Kept::width(self.architecture, self.rank()) as f64 * number
    }

    /// What `Kept` holds for one token.
    fn reused_per_token(&self) -> f64 {
        let all_layers = self.architecture.layers as f64 * self.stored_per_token();
        let last_output = F32_BYTES * self.architecture.hidden as f64;
        all_layers + last_output
    }

    pub fn reused_tokens(&self) -> usize {
        if self.hardware.gpu {
            return 0;
        }
        (self.work.reuse_gib * GIB / self.reused_per_token()) as usize
    }

    pub fn reused(&self) -> f64 {
        let sampled_tokens = self.largest_group_tokens() * self.work.prompts;
        self.reused_tokens().min(sampled_tokens) as f64 * self.reused_per_token()
    }

    /// What one layer's `Tape` holds for one token.
    pub fn tape_per_token(&self) -> f64 {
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
        if !self.stores_scores() {
            return 0.0;
        }
        let heads = self.architecture.heads;
        let scores_per_token = span.width() * heads.kv * heads.group;
        tokens as f64 * scores_per_token as f64 * (F32_BYTES + self.activation())
    }

    /// What the backward pass needs for the head: logits in f32, their gradient, and a margin.
    pub fn head(&self, rows: usize) -> f64 {
        let margin = 2.0;
        let per_logit = F32_BYTES + margin + self.activation();
        rows as f64 * self.architecture.vocabulary as f64 * per_logit
    }

    /// What the backward pass needs for each token, beside the tapes.
    pub fn working_per_token(&self) -> f64 {
        if self.takes(FastPath::FlashAttention) {
            let tape_and_gradients = 2.0 * self.tape_per_token();
            let items = 1 + EXTRA_ITEMS_PER_TILE;
            let key_value_shares = F32_BYTES * (items * 2 * self.architecture.heads.kv_width()) as f64;
            return tape_and_gradients + key_value_shares;
        }
        let activations = 3.0 * self.tape_per_token();
        let scores = 2.0 * self.scores(1, &self.span(1));
        activations + scores
    }

    /// One pass over prompts, or over a chat that is scored. A layer's tape lasts until the next is made.
    pub fn prefill(&self, micro_batch_tokens: usize) -> f64 {
        let prompt_tokens = self.work.prompt_tokens;
        let activations = 2.0 * self.tape_per_token() * micro_batch_tokens.max(prompt_tokens) as f64;
        activations + self.scores(prompt_tokens, &self.span(0))
    }

    /// The buffers of a step: activations with the adapter and without it, and logits.
    pub fn decode_per_row(&self) -> f64 {
        2.0 * self.tape_per_token() + F32_BYTES * self.architecture.vocabulary as f64
    }
}
