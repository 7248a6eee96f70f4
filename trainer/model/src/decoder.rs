//! The decoder's layers, forward and backward. Only the adapter gets gradients.

use crate::{
    Base, Dropout, Policy,
    adapter::{LoraViews, views},
    architecture::Fused,
};
use anyhow::{Result, ensure};
use candle_core::Tensor;
use stretch_kernels::{Engine, KeyValues, Packing, Rotation, Softmax, Write, mix};

/// What a batch's tokens attend to.
pub(crate) enum Attend<'a> {
    /// Each other, as packed. Their keys are in consecutive slots from `first_slot`.
    Packed { packing: &'a Packing, first_slot: usize },
    /// Earlier tokens in the cache, as `Engine::cache_rows` lists them.
    Cached(&'a Tensor),
}

/// What one fused product's backward pass needs: the adapter's input, and that times A.
type LoraTape = Option<(Tensor, Tensor)>;

/// What one layer's backward pass needs.
pub(crate) struct Tape {
    input: Tensor,
    queries: Tensor,
    key_values: KeyValues,
    middle: Tensor,
    gate_up: Tensor,
    lora: [LoraTape; 4],
}

/// A policy's weights as of now, ready to run.
pub(crate) struct Decoder<'a> {
    pub base: &'a Base,
    pub engine: &'a Engine,
    /// Empty without an adapter.
    lora: Vec<Vec<LoraViews>>,
    scale: f32,
    pub dropout: Option<Dropout>,
}

impl<'a> Decoder<'a> {
    pub fn new(policy: &'a Policy) -> Result<Self> {
        let (base, engine) = (&*policy.base, &policy.base.engine);
        let (lora, scale) = match &policy.adapter {
            Some(adapter) => {
                let working_copy = adapter.weights.to_dtype(engine.dtype())?;
                (views(&working_copy, &base.architecture, adapter.shape.rank)?, adapter.shape.scale())
            }
            None => (Vec::new(), 0.0),
        };
        Ok(Self { base, engine, lora, scale, dropout: None })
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

    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        let normed = self.engine.rms_norm(hidden, &self.base.final_norm, self.base.architecture.norm_epsilon)?;
        self.engine.logits(&normed, &self.base.head)
    }

    pub fn logits_backward(&self, hidden: &Tensor, d_logits: &Tensor) -> Result<Tensor> {
        let (d_normed, epsilon) =
            (self.engine.project_backward(d_logits, &self.base.head)?, self.base.architecture.norm_epsilon);
        self.engine.rms_norm_backward(hidden, &self.base.final_norm, epsilon, &d_normed, &hidden.zeros_like()?)
    }

    pub fn layer(
        &self,
        index: usize,
        x: &Tensor,
        at: &Rotation,
        cache: &KeyValues,
        attend: &Attend,
    ) -> Result<(Tensor, Tape)> {
        let (engine, layer) = (self.engine, &self.base.layers[index]);
        let (heads, epsilon) = (self.base.architecture.heads, self.base.architecture.norm_epsilon);

        let normed = engine.rms_norm(x, &layer.attention_norm, epsilon)?;
        let (qkv, qkv_tape) = self.product(index, Fused::Qkv, normed)?;
        let queries = engine.rope(&qkv, &layer.qkv_bias, heads, at, cache)?;
        let attended = match attend {
            Attend::Packed { packing, first_slot } => {
                let own = |all: &Tensor| all.narrow(1, *first_slot, x.dim(0)?);
                engine.attention(
                    &queries,
                    &KeyValues { keys: own(&cache.keys)?, values: own(&cache.values)? },
                    heads,
                    packing,
                )?
            }
            Attend::Cached(rows) => engine.decode_attention(&queries, cache, heads, rows)?,
        };
        let (mixed, output_tape) = self.product(index, Fused::Output, attended)?;
        let middle = (x + mixed)?;

        let normed = engine.rms_norm(&middle, &layer.feed_forward_norm, epsilon)?;
        let (gate_up, gate_up_tape) = self.product(index, Fused::GateUp, normed)?;
        let (fed, down_tape) = self.product(index, Fused::Down, engine.swiglu(&gate_up)?)?;
        let y = (&middle + fed)?;

        let lora = [qkv_tape, output_tape, gate_up_tape, down_tape];
        Ok((y, Tape { input: x.clone(), queries, key_values: cache.clone(), middle, gate_up, lora }))
    }

    /// Adds the layer's share to `gradients`, and returns the gradient of its input.
    pub fn layer_backward(
        &self,
        index: usize,
        tape: &Tape,
        (at, packing): (&Rotation, &Packing),
        dy: &Tensor,
        gradients: &[LoraViews],
    ) -> Result<Tensor> {
        let (engine, layer) = (self.engine, &self.base.layers[index]);
        let (heads, epsilon) = (self.base.architecture.heads, self.base.architecture.norm_epsilon);
        let back = |fused: Fused, dy: &Tensor| {
            self.product_backward(index, fused, &tape.lora[fused as usize], dy, &gradients[fused as usize])
        };

        let d_gate_up = engine.swiglu_backward(&tape.gate_up, &back(Fused::Down, dy)?)?;
        let d_normed = back(Fused::GateUp, &d_gate_up)?;
        let d_middle = engine.rms_norm_backward(&tape.middle, &layer.feed_forward_norm, epsilon, &d_normed, dy)?;

        let d_attended = back(Fused::Output, &d_middle)?;
        let (dq, dkv) = engine.attention_backward(&tape.queries, &tape.key_values, heads, packing, &d_attended)?;
        let d_normed = back(Fused::Qkv, &engine.rope_backward(&dq, &dkv, heads, at)?)?;
        engine.rms_norm_backward(&tape.input, &layer.attention_norm, epsilon, &d_normed, &d_middle)
    }

    /// Projections that are fused share one mask.
    fn dropped(&self, layer: usize, fused: Fused, x: Tensor) -> Result<Tensor> {
        match self.dropout {
            Some(Dropout { rate, key }) => {
                self.engine.dropout(&x, rate, mix(key) ^ (4 * layer + fused as usize) as u64)
            }
            None => Ok(x),
        }
    }

    /// `x W' + scale * x A' B'`. The adapter's part goes first: added to a sum already rounded to bf16, a small
    /// update would be rounded away every time.
    fn product(&self, layer: usize, fused: Fused, x: Tensor) -> Result<(Tensor, LoraTape)> {
        let (engine, weight) = (self.engine, &self.base.layers[layer].products[fused as usize]);
        let Some(lora) = self.lora.get(layer).map(|products| &products[fused as usize]) else {
            return Ok((engine.project(&x, weight, None)?, None));
        };
        let kept = self.dropped(layer, fused, x.clone())?;
        let low = engine.product(&kept, &lora.a, self.scale)?;
        let update = |y: &Tensor| {
            lora.b
                .iter()
                .zip(lora.parts(&low, y)?)
                .try_for_each(|(b, (low, y))| engine.matmul(&low, b, 1.0, Write::Replace, &y))
        };
        Ok((engine.project(&x, weight, Some(&update))?, Some((kept, low))))
    }

    fn product_backward(
        &self,
        layer: usize,
        fused: Fused,
        tape: &LoraTape,
        dy: &Tensor,
        gradient: &LoraViews,
    ) -> Result<Tensor> {
        let engine = self.engine;
        let dx = engine.project_backward(dy, &self.base.layers[layer].products[fused as usize])?;
        let Some((x, low)) = tape else { return Ok(dx) };
        let (lora, d_low) = (&self.lora[layer][fused as usize], low.zeros_like()?);
        for (part, ((low, dy), (d_low, _))) in lora.parts(low, dy)?.into_iter().zip(lora.parts(&d_low, dy)?).enumerate()
        {
            engine.matmul(&low.t()?, &dy, 1.0, Write::Add, &gradient.b[part])?;
            engine.matmul(&dy, &lora.b[part].t()?, self.scale, Write::Replace, &d_low)?;
        }
        engine.matmul(&x.t()?, &d_low, 1.0, Write::Add, &gradient.a)?;
        if self.dropout.is_some() {
            return Ok((dx + self.dropped(layer, fused, engine.product(&d_low, &lora.a.t()?, 1.0)?)?)?);
        }
        engine.matmul(&d_low, &lora.a.t()?, 1.0, Write::Add, &dx)?;
        Ok(dx)
    }
}

impl LoraViews {
    /// Each projection's columns of a low-rank activation and of the fused output.
    fn parts(&self, low: &Tensor, output: &Tensor) -> Result<Vec<(Tensor, Tensor)>> {
        let mut column = 0;
        let part = |(index, b): (usize, &Tensor)| {
            let (rank, outputs) = b.dims2()?;
            column += outputs;
            Ok((low.narrow(1, index * rank, rank)?, output.narrow(1, column - outputs, outputs)?))
        };
        self.b.iter().enumerate().map(part).collect()
    }
}
