//! The decoder's layers, forward and backward. Only the adapter gets gradients.

use crate::{Architecture, Base, Policy, adapter::views, architecture::Fused};
use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use stretch_kernels::{
    Dropout, Engine, Input, KeyValues, Lora, LoraWeights, Packing, Rotation, Rows, Softmax, Stash, mix,
};

/// What a batch's tokens attend to.
pub(crate) enum Attend<'a> {
    /// Each other, as packed.
    Packed(&'a Rotation, &'a Packing),
    /// Their rows' earlier tokens in the cache.
    Cached(&'a Rows),
}

/// What one layer computes. The backward pass reads it; the sampler uses one for every layer and step.
pub(crate) struct Activations {
    /// Indexed by `Fused`.
    inputs: [Input; 4],
    qkv: Tensor,
    /// After the norm of its heads, where the family has one.
    normed_qkv: Option<Tensor>,
    queries: Tensor,
    /// What attention, and then the feed-forward part, adds to the residual stream.
    update: Tensor,
    middle: Tensor,
    gate_up: Tensor,
}

impl Activations {
    /// For fewer tokens, in the same memory.
    pub fn first(&self, tokens: usize) -> Result<Self> {
        let (first, (j, all, d)) = (|tensor: &Tensor| tensor.narrow(0, 0, tokens), self.queries.dims3()?);
        let (rows, [a, b, c, e]) =
            (all / self.qkv.dim(0)? * tokens, self.inputs.each_ref().map(|input| input.first(tokens)));
        Ok(Self {
            inputs: [a?, b?, c?, e?],
            qkv: first(&self.qkv)?,
            normed_qkv: self.normed_qkv.as_ref().map(first).transpose()?,
            queries: self.queries.flatten_all()?.narrow(0, 0, j * rows * d)?.reshape((j, rows, d))?,
            update: first(&self.update)?,
            middle: first(&self.middle)?,
            gate_up: first(&self.gate_up)?,
        })
    }

    /// The layer's input `x`, and what took a product or attention to compute. The rest follows at little cost.
    pub fn costly<'a>(&'a self, x: &'a Tensor) -> [&'a Tensor; 9] {
        let [qkv, output, gate_up, down] = &self.inputs;
        [x, &self.qkv, &output.x, &self.middle, &self.gate_up, &qkv.low, &output.low, &gate_up.low, &down.low]
    }
}

/// What one layer's backward pass needs.
pub(crate) struct Tape {
    pub input: Tensor,
    pub activations: Activations,
    pub key_values: KeyValues,
}

/// A policy's weights as of now, ready to run.
pub(crate) struct Decoder<'a> {
    pub base: &'a Base,
    pub engine: &'a Engine,
    /// By layer, then by `Fused`. Empty without an adapter.
    lora: Vec<Vec<Lora>>,
    rank: usize,
    pub dropout: Option<Dropout>,
}

impl<'a> Decoder<'a> {
    pub fn new(policy: &'a Policy, backward: bool) -> Result<Self> {
        let (base, engine) = (&*policy.base, &policy.base.engine);
        let Some(adapter) = &policy.adapter else {
            return Ok(Self { base, engine, lora: vec![], rank: 0, dropout: None });
        };
        let (working_copy, rank) = (adapter.weights.to_dtype(engine.dtype())?, adapter.shape.rank);
        let ready = |layer: Vec<_>| {
            layer.into_iter().map(|weights| engine.lora(weights, adapter.shape.scale(), backward)).collect()
        };
        let lora = views(&working_copy, &base.architecture, rank)?.into_iter().map(ready).collect::<Result<_>>()?;
        Ok(Self { base, engine, lora, rank, dropout: None })
    }

    pub fn softmax(&self, temperature: f32) -> Softmax {
        Softmax { vocabulary: self.base.tokens, temperature }
    }

    pub fn rotation(&self, positions: &[u32], slots: &[u32]) -> Result<Rotation> {
        self.engine.rotation(&self.base.architecture.frequencies, positions, slots)
    }

    pub fn select(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        Ok(x.index_select(&self.engine.upload(rows, rows.len())?, 0)?)
    }

    pub fn embed(&self, ids: &[u32]) -> Result<Tensor> {
        ensure!(ids.iter().all(|id| (*id as usize) < self.base.tokens), "a token is outside the model's vocabulary");
        Ok(self.select(&self.base.embedding, ids)?.to_dtype(self.engine.dtype())?)
    }

    /// Uninitialised, [T, H].
    pub fn hidden(&self, tokens: usize) -> Result<Tensor> {
        self.engine.activations(tokens, self.base.architecture.hidden)
    }

    pub fn activations(&self, tokens: usize) -> Result<Activations> {
        let (engine, architecture) = (self.engine, &self.base.architecture);
        let heads = architecture.heads;
        let [a, b, c, d] = Fused::ALL.map(|fused| {
            let (inputs, parts) = architecture.projections(fused);
            engine.input(tokens, inputs, parts.len() * self.rank)
        });
        let qkv = || engine.activations(tokens, heads.fused_width());
        Ok(Activations {
            inputs: [a?, b?, c?, d?],
            qkv: qkv()?,
            normed_qkv: architecture.family.head_norm.then(qkv).transpose()?,
            queries: engine.output((heads.kv, tokens * heads.group, heads.width), engine.dtype())?,
            update: self.hidden(tokens)?,
            middle: self.hidden(tokens)?,
            gate_up: engine.activations(tokens, 2 * architecture.feed_forward)?,
        })
    }

    pub fn tape(&self, input: Tensor) -> Result<Tape> {
        let tokens = input.dim(0)?;
        let key_values = self.engine.key_values(self.base.architecture.heads, tokens)?;
        Ok(Tape { input, activations: self.activations(tokens)?, key_values })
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
        let (d_normed, epsilon) =
            (self.engine.logits_backward(d_logits, &self.base.head)?, self.base.architecture.norm_epsilon);
        self.engine.rms_norm_backward(hidden, &self.base.final_norm, epsilon, &d_normed, &hidden.zeros_like()?)
    }

    fn rotation_in(&self, layer: usize, at: &Rotation) -> Rotation {
        if self.base.architecture.has_rope[layer] { at.clone() } else { at.without_angles() }
    }

    /// From the fused projection to attention's queries, keys and values.
    fn split_heads(&self, index: usize, now: &Activations, cache: &KeyValues, at: &Rotation) -> Result<()> {
        let layer = &self.base.layers[index];
        let Architecture { heads, norm_epsilon, .. } = self.base.architecture;
        if let Some((normed, weight)) = now.normed_qkv.as_ref().zip(layer.head_norm.as_ref()) {
            self.engine.head_norm(normed, &now.qkv, weight, heads, norm_epsilon)?;
        }
        let qkv = now.normed_qkv.as_ref().unwrap_or(&now.qkv);
        self.engine.rope(&now.queries, cache, qkv, &layer.qkv_bias, heads, &self.rotation_in(index, at))
    }

    /// The layer's whole work but for its last sum, which is `finish_layer`'s.
    pub fn layer(&self, index: usize, x: &Tensor, now: &Activations, cache: &KeyValues, attend: &Attend) -> Result<()> {
        let (engine, layer) = (self.engine, &self.base.layers[index]);
        let (heads, epsilon) = (self.base.architecture.heads, self.base.architecture.norm_epsilon);
        let input = |fused: Fused| &now.inputs[fused as usize].x;
        let project = |y: &Tensor, fused: Fused| {
            let (at, lora) = (fused as usize, self.lora.get(index).map(|products| &products[fused as usize]));
            engine.project(y, &now.inputs[at], &layer.products[at], lora, self.dropout(index, fused))
        };

        engine.rms_norm(input(Fused::Qkv), x, &layer.attention_norm, epsilon)?;
        project(&now.qkv, Fused::Qkv)?;
        match attend {
            Attend::Packed(at, packing) => {
                self.split_heads(index, now, cache, at)?;
                engine.attention(input(Fused::Output), &now.queries, cache, heads, packing)?;
            }
            Attend::Cached(rows) => {
                self.split_heads(index, now, cache, &rows.at)?;
                engine.decode_attention(input(Fused::Output), &now.queries, cache, heads, rows)?;
            }
        }
        project(&now.update, Fused::Output)?;
        engine.add(&now.middle, x, &now.update)?;

        engine.rms_norm(input(Fused::GateUp), &now.middle, &layer.feed_forward_norm, epsilon)?;
        project(&now.gate_up, Fused::GateUp)?;
        engine.swiglu(input(Fused::Down), &now.gate_up)?;
        project(&now.update, Fused::Down)
    }

    /// Writes the layer's output, which may replace its input.
    pub fn finish_layer(&self, y: &Tensor, now: &Activations) -> Result<()> {
        self.engine.add(y, &now.middle, &now.update)
    }

    /// A layer's tape from what the sampler kept of it in `slots`.
    pub fn restore_layer(&self, index: usize, stash: &Stash, slots: &[u32], at: &Rotation) -> Result<Tape> {
        let (engine, layer, tape) = (self.engine, &self.base.layers[index], self.tape(self.hidden(slots.len())?)?);
        let (now, epsilon) = (&tape.activations, self.base.architecture.norm_epsilon);
        engine.restore(&now.costly(&tape.input), stash, slots)?;
        engine.rms_norm(&now.inputs[Fused::Qkv as usize].x, &tape.input, &layer.attention_norm, epsilon)?;
        self.split_heads(index, now, &tape.key_values, at)?;
        engine.rms_norm(&now.inputs[Fused::GateUp as usize].x, &now.middle, &layer.feed_forward_norm, epsilon)?;
        engine.swiglu(&now.inputs[Fused::Down as usize].x, &now.gate_up)?;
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
        let (engine, layer) = (self.engine, &self.base.layers[index]);
        let (heads, epsilon) = (self.base.architecture.heads, self.base.architecture.norm_epsilon);
        let back = |fused: Fused, dy: &Tensor| {
            let (at, dropout) = (fused as usize, self.dropout(index, fused));
            engine.project_backward(
                dy,
                &now.inputs[at],
                &layer.products[at],
                &self.lora[index][at],
                dropout,
                &gradients[at],
            )
        };

        let d_gate_up = engine.swiglu_backward(&now.gate_up, &back(Fused::Down, dy)?)?;
        let d_normed = back(Fused::GateUp, &d_gate_up)?;
        let d_middle = engine.rms_norm_backward(&now.middle, &layer.feed_forward_norm, epsilon, &d_normed, dy)?;

        let d_attended = back(Fused::Output, &d_middle)?;
        let (dq, dkv) = engine.attention_backward(&now.queries, key_values, heads, packing, &d_attended)?;
        let d_qkv = engine.rope_backward(&dq, &dkv, heads, &self.rotation_in(index, at))?;
        if let Some(weight) = &layer.head_norm {
            engine.head_norm_backward(&d_qkv, &now.qkv, weight, heads, epsilon)?;
        }
        let d_normed = back(Fused::Qkv, &d_qkv)?;
        engine.rms_norm_backward(input, &layer.attention_norm, epsilon, &d_normed, &d_middle)
    }

    fn dropout(&self, layer: usize, fused: Fused) -> Option<Dropout> {
        self.dropout.map(|Dropout { rate, key }| Dropout { rate, key: mix(key) ^ (4 * layer + fused as usize) as u64 })
    }
}
