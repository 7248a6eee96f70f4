//! The terms of a plan. Every `f64` is in bytes, unless its name says otherwise.

use super::{GIB, Hardware, Workload};
use crate::{Architecture, activations::Activations, layer::Mixer};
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

    /// What an update packs of the longest prompt with so many of the longest answers.
    pub fn packed_tokens(&self, answers: usize) -> usize {
        let Workload { prompt_tokens, new_tokens, .. } = self.work;
        // Where LongRoPE changes its angles on the way, all that came before is computed with both.
        let outgrown = self.architecture.context_outgrown_by(prompt_tokens + new_tokens);
        let twice = outgrown.map_or(0, |context| context + answers.saturating_sub(1) * new_tokens.min(context));
        self.span(answers).tokens() + twice
    }

    pub fn largest_group_tokens(&self) -> usize {
        self.packed_tokens(self.work.group)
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

    /// One token's keys and values, in all layers. A window frees none of them.
    pub fn cache_slot(&self) -> f64 {
        let numbers: usize = self.architecture.attention_layers().map(|heads| 2 * heads.kv_width()).sum();
        numbers.max(1) as f64 * self.activation()
    }

    /// One sequence's states, in all delta nets.
    pub fn state_slot(&self) -> f64 {
        F32_BYTES * self.architecture.delta_nets().map(|heads| heads.slot_size()).sum::<usize>() as f64
    }

    fn of_each_layer(&self, cost: impl Fn(Mixer) -> f64) -> impl Iterator<Item = f64> {
        self.architecture.layers.iter().copied().map(cost)
    }

    /// What all layers leave of one token for the backward pass.
    pub fn stored_per_token(&self) -> f64 {
        if self.hardware.gpu {
            return self.tapes_per_token();
        }
        let number = if self.is_bf16() { BF16_BYTES } else { F32_BYTES };
        self.of_each_layer(|mixer| Activations::costly_width(self.architecture, mixer, self.rank()) as f64 * number)
            .sum()
    }

    /// What `Kept` holds for one token.
    fn reused_per_token(&self) -> f64 {
        let last_output = F32_BYTES * self.architecture.hidden as f64;
        self.stored_per_token() + last_output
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
    fn tape_of(&self, mixer: Mixer) -> f64 {
        let architecture = self.architecture;
        let family = architecture.family;
        let costly = Activations::costly_width(architecture, mixer, self.rank());
        // The outputs of two norms, `update`, and the product of gate and up.
        let derived = 3 * architecture.hidden + architecture.feed_forward;
        let added_columns = 4 * ADAPTER_COLUMNS;
        let (of_mixer, in_f32) = match mixer {
            Mixer::Attention { heads, .. } => {
                let rotated_and_normed = heads.fused_width() * (1 + usize::from(family.head_norm.is_some()));
                (rotated_and_normed + heads.query_width() * usize::from(family.gates_attention()), 0)
            }
            Mixer::DeltaNet(heads) => (heads.value_columns(), heads.signal_width()),
        };
        self.activation() * (costly + derived + added_columns + of_mixer) as f64 + F32_BYTES * in_f32 as f64
    }

    /// Of the layer that has the largest.
    fn tape_per_token(&self) -> f64 {
        self.of_each_layer(|mixer| self.tape_of(mixer)).fold(0.0, f64::max)
    }

    /// Of all layers.
    pub fn tapes_per_token(&self) -> f64 {
        self.of_each_layer(|mixer| self.tape_of(mixer)).sum()
    }

    /// What the sampler's `Workspace` holds for one token, or a little more.
    fn workspace_per_token(&self) -> f64 {
        let kinds = if self.architecture.delta_heads().is_some() { 2.0 } else { 1.0 };
        kinds * self.tape_per_token()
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
        let of_delta_net = self.architecture.delta_heads().map_or(0, |heads| heads.working_size());
        self.working_of_attention() + F32_BYTES * of_delta_net as f64
    }

    fn working_of_attention(&self) -> f64 {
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
        2.0 * self.workspace_per_token() + F32_BYTES * self.architecture.vocabulary as f64
    }
}
