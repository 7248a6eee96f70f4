//! The decoder's layers, forward and backward. Only the adapter gets gradients.

use crate::{Architecture, Base, activations::Activations, architecture::Fused, ready_adapter::ReadyAdapter};
use anyhow::{Context, Result};
use candle_core::{DType, Tensor};
use stretch_kernels::{
    Cache, Engine, KeyValues, LoraWeights, Mask, Packing, Rotation, Rows, Softmax, Span, Stash, Store,
};

/// What a batch's tokens attend to.
pub(crate) enum Attend<'a> {
    /// Each other, as packed.
    Packed(&'a KeyValues, &'a Rotation, &'a Packing),
    /// Their rows' earlier tokens in the cache.
    Cached(&'a Cache, &'a Rows),
}

/// What one layer's backward pass needs.
pub(crate) struct Tape {
    pub input: Tensor,
    pub activations: Activations,
    pub key_values: KeyValues,
}

pub(crate) struct Decoder<'a> {
    pub base: &'a Base,
    pub engine: &'a Engine,
    adapter: &'a ReadyAdapter,
    /// For the batch at hand.
    pub dropout: Option<Mask>,
}

impl<'a> Decoder<'a> {
    pub fn new(base: &'a Base, adapter: &'a ReadyAdapter) -> Self {
        Self { base, engine: &base.engine, adapter, dropout: None }
    }

    pub fn softmax(&self, temperature: f32) -> Softmax {
        Softmax { vocabulary: self.base.tokens, temperature }
    }

    /// For tokens whose keys and values are stored in their order.
    pub fn rotation(&self, positions: &[u32]) -> Result<Rotation> {
        let slots: Vec<u32> = (0..positions.len() as u32).collect();
        self.engine.rotation(&self.base.architecture.frequencies, positions, &slots)
    }

    pub fn packing(&self, spans: &[Span]) -> Result<Packing> {
        self.engine.packing(spans, self.base.architecture.heads)
    }

    pub fn select(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        Ok(x.index_select(&self.engine.upload(rows, rows.len())?, 0)?)
    }

    pub fn embed(&self, ids: &[u32]) -> Result<Tensor> {
        self.base.check_tokens(ids)?;
        Ok(self.select(&self.base.embedding, ids)?.to_dtype(self.engine.dtype())?)
    }

    /// Uninitialised, [T, H].
    pub fn hidden(&self, tokens: usize) -> Result<Tensor> {
        self.engine.activations(tokens, self.base.architecture.hidden)
    }

    pub fn tape(&self, input: Tensor) -> Result<Tape> {
        let tokens = input.dim(0)?;
        let key_values = self.engine.key_values(self.base.architecture.heads, tokens)?;
        Ok(Tape { input, activations: Activations::new(self.base, self.adapter.rank, tokens)?, key_values })
    }

    /// Uninitialised, for `logits`: [R, H] and [R, V].
    pub fn head(&self, rows: usize) -> Result<[Tensor; 2]> {
        Ok([self.hidden(rows)?, self.engine.output((rows, self.base.architecture.vocabulary), DType::F32)?])
    }

    pub fn logits<'h>(&self, [normed, logits]: &'h [Tensor; 2], hidden: &Tensor) -> Result<&'h Tensor> {
        self.engine.rms_norm(normed, hidden, &self.base.final_norm, self.base.architecture.norm_epsilon)?;
        self.engine.logits(logits, normed, &self.base.head)?;
        Ok(logits)
    }

    pub fn logits_backward(&self, hidden: &Tensor, d_logits: &Tensor) -> Result<Tensor> {
        let d_normed = self.engine.logits_backward(d_logits, &self.base.head)?;
        let epsilon = self.base.architecture.norm_epsilon;
        self.engine.rms_norm_backward(hidden, &self.base.final_norm, epsilon, &d_normed, &hidden.zeros_like()?)
    }

    fn rotation_in(&self, layer: usize, at: &Rotation) -> Rotation {
        if self.base.architecture.has_rope[layer] { at.clone() } else { at.without_angles() }
    }

    /// From the fused projection to attention's queries, keys and values.
    pub fn split_heads(&self, index: usize, now: &Activations, store: Store, at: &Rotation) -> Result<()> {
        let layer = &self.base.layers[index];
        let Architecture { heads, norm_epsilon, .. } = self.base.architecture;
        if let Some((normed, weight)) = now.normed_qkv.as_ref().zip(layer.head_norm.as_ref()) {
            self.engine.head_norm(normed, &now.qkv, weight, heads, norm_epsilon)?;
        }
        let qkv = now.normed_qkv.as_ref().unwrap_or(&now.qkv);
        self.engine.rope(&now.queries, store, qkv, &layer.qkv_bias, heads, &self.rotation_in(index, at))
    }

    /// Norms the layer's input `x`. Given the layer `before`, it first writes that one's output there.
    pub fn begin_layer(&self, index: usize, x: &Tensor, now: &Activations, before: Option<&Activations>) -> Result<()> {
        let normed = &now.input(Fused::Qkv).x;
        let weight = &self.base.layers[index].attention_norm;
        let epsilon = self.base.architecture.norm_epsilon;
        match before {
            Some(before) => self.engine.add_rms_norm(x, [&before.middle, &before.update], normed, weight, epsilon),
            None => self.engine.rms_norm(normed, x, weight, epsilon),
        }
    }

    /// The rest of the layer, but for its last sum, which is left to the next `begin_layer` or to `finish`.
    pub fn layer(&self, index: usize, x: &Tensor, now: &Activations, attend: &Attend) -> Result<()> {
        let engine = self.engine;
        let layer = &self.base.layers[index];
        let Architecture { heads, norm_epsilon, .. } = self.base.architecture;
        let project = |y: &Tensor, fused: Fused| {
            let weight = &layer.products[fused as usize];
            engine.project(y, now.input(fused), weight, self.adapter.of(index, fused), self.mask(index, fused).as_ref())
        };

        project(&now.qkv, Fused::Qkv)?;
        match attend {
            Attend::Packed(key_values, at, packing) => {
                self.split_heads(index, now, Store::Batch(key_values), at)?;
                engine.attention(now.attended(), &now.queries, key_values, heads, packing)?;
            }
            Attend::Cached(cache, rows) => {
                self.split_heads(index, now, Store::Cache(cache), &rows.at)?;
                engine.decode_attention(now.attended().y, &now.queries, cache, heads, rows)?;
            }
        }
        project(&now.update, Fused::Output)?;

        let normed = &now.input(Fused::GateUp).x;
        engine.add_rms_norm(&now.middle, [x, &now.update], normed, &layer.feed_forward_norm, norm_epsilon)?;
        project(&now.gate_up, Fused::GateUp)?;
        engine.swiglu(&now.input(Fused::Down).x, &now.gate_up)?;
        project(&now.update, Fused::Down)
    }

    /// Writes the last layer's output, which may replace its input.
    pub fn finish(&self, y: &Tensor, last: &Activations) -> Result<()> {
        self.engine.add(y, &last.middle, &last.update)
    }

    /// A layer's tape from what the sampler kept of it in `slots`.
    pub fn restore_layer(&self, index: usize, stash: &Stash, slots: &[u32], at: &Rotation) -> Result<Tape> {
        let engine = self.engine;
        let tape = self.tape(self.hidden(slots.len())?)?;
        let now = &tape.activations;
        engine.restore(&now.costly(&tape.input), stash, slots)?;
        self.begin_layer(index, &tape.input, now, None)?;
        self.split_heads(index, now, Store::Batch(&tape.key_values), at)?;
        let weight = &self.base.layers[index].feed_forward_norm;
        engine.rms_norm(&now.input(Fused::GateUp).x, &now.middle, weight, self.base.architecture.norm_epsilon)?;
        engine.swiglu(&now.input(Fused::Down).x, &now.gate_up)?;
        Ok(tape)
    }

    /// Adds the layer's share to `gradients`, and returns the gradient of its input.
    pub fn layer_backward(
        &self,
        index: usize,
        Tape { input, activations: now, key_values }: &Tape,
        (at, packing): (&Rotation, &Packing),
        dy: &Tensor,
        gradients: &[LoraWeights],
    ) -> Result<Tensor> {
        let engine = self.engine;
        let layer = &self.base.layers[index];
        let Architecture { heads, norm_epsilon: epsilon, .. } = self.base.architecture;
        let back = |fused: Fused, dy: &Tensor| {
            let weight = &layer.products[fused as usize];
            let lora = self.adapter.of(index, fused).context("the policy has no adapter")?;
            let mask = self.mask(index, fused);
            engine.project_backward(dy, now.input(fused), weight, lora, mask.as_ref(), &gradients[fused as usize])
        };

        let d_gate_up = engine.swiglu_backward(&now.gate_up, &back(Fused::Down, dy)?)?;
        let d_normed = back(Fused::GateUp, &d_gate_up)?;
        let d_middle = engine.rms_norm_backward(&now.middle, &layer.feed_forward_norm, epsilon, &d_normed, dy)?;

        let d_attended = back(Fused::Output, &d_middle)?;
        let (dq, dkv) =
            engine.attention_backward(now.attended(), &now.queries, key_values, heads, packing, &d_attended)?;
        let d_qkv = engine.rope_backward(&dq, &dkv, heads, &self.rotation_in(index, at))?;
        if let Some(weight) = &layer.head_norm {
            engine.head_norm_backward(&d_qkv, &now.qkv, weight, heads, epsilon)?;
        }
        let d_normed = back(Fused::Qkv, &d_qkv)?;
        engine.rms_norm_backward(input, &layer.attention_norm, epsilon, &d_normed, &d_middle)
    }

    fn mask(&self, layer: usize, fused: Fused) -> Option<Mask> {
        self.dropout.as_ref().map(|mask| mask.at(Fused::ALL.len() * layer + fused as usize))
    }
}
