//! The mixing of tokens, by attention or a delta net: from a layer's first product to the input of its second, and back.

use crate::{
    activations::{Activations, AttentionActivations, Mixing},
    base::{Attention, MixerWeights},
    context::{Context, Packed},
};
use anyhow::{Context as _, Result, bail};
use candle_core::Tensor;
use stretch_kernels::{DeltaActivations, DeltaNet, Engine, KeyValues, Rotation, Store};

/// One layer's attention, with what it computes for the tokens at hand.
struct Attending<'a> {
    engine: &'a Engine,
    weights: &'a Attention,
    now: &'a Activations,
    own: &'a AttentionActivations,
}

impl Attending<'_> {
    fn key_values(&self) -> Result<&KeyValues> {
        self.own.key_values.as_ref().context("a step's keys and values are in the cache")
    }

    fn norm_heads(&self) -> Result<()> {
        let Some((normed, norm)) = self.own.normed.as_ref().zip(self.weights.norm.as_ref()) else { return Ok(()) };
        self.engine.head_norm(normed, &self.now.projected, norm, self.weights.heads)
    }

    /// Rotates the queries and keys, and stores the keys and values.
    fn split_heads(&self, store: Store, at: &Rotation) -> Result<()> {
        let Attention { heads, angles, bias, .. } = self.weights;
        let qkv = self.own.normed.as_ref().unwrap_or(&self.now.projected);
        self.engine.rope(&self.own.queries, store, qkv, bias, *heads, &at.by(angles.clone()))
    }

    fn gate(&self) -> Result<()> {
        let Some(ungated) = &self.own.ungated else { return Ok(()) };
        self.engine.attention_gate(self.now.mixed(), ungated, &self.now.projected, self.weights.heads)
    }

    fn forward(&self, context: Context) -> Result<()> {
        let Self { engine, own, .. } = self;
        let heads = self.weights.heads;
        let attended = own.attended(self.now.mixed());
        self.norm_heads()?;
        match context {
            Context::Packed(packed) | Context::Prompts { packed, .. } => {
                self.split_heads(Store::Batch(self.key_values()?), &packed.at)?;
                engine.attention(attended, &own.queries, self.key_values()?, heads, packed.packing(heads)?)?;
            }
            Context::Rows { rows, cache, .. } => {
                self.split_heads(Store::Cache(cache.key_values()?), &rows.at)?;
                engine.decode_attention(attended.y, &own.queries, cache.key_values()?, heads, rows)?;
            }
        }
        if let Context::Prompts { in_pages, cache, .. } = context {
            self.split_heads(Store::Cache(cache.key_values()?), in_pages)?;
        }
        self.gate()
    }

    fn restore(&self, packed: &Packed) -> Result<()> {
        self.norm_heads()?;
        self.split_heads(Store::Batch(self.key_values()?), &packed.at)?;
        self.gate()
    }

    fn backward(&self, packed: &Packed, d_mixed: &Tensor) -> Result<Tensor> {
        let Self { engine, weights, now, own } = self;
        let heads = weights.heads;
        let d_qkv = |dy: &Tensor| {
            let attended = own.attended(now.mixed());
            let (dq, dkv) = engine.attention_backward(
                attended,
                &own.queries,
                self.key_values()?,
                heads,
                packed.packing(heads)?,
                dy,
            )?;
            engine.rope_backward(&dq, &dkv, heads, &packed.at.by(weights.angles.clone()))
        };
        let Some(norm) = &weights.norm else { return d_qkv(d_mixed) };

        let d_projected = engine.output(now.projected.shape(), engine.dtype())?;
        let d_normed = match &own.ungated {
            Some(ungated) => {
                d_qkv(&engine.attention_gate_backward(&d_projected, ungated, &now.projected, d_mixed, heads)?)?
            }
            None => d_qkv(d_mixed)?,
        };
        engine.head_norm_backward(&d_projected, &now.projected, &d_normed, norm, heads)?;
        Ok(d_projected)
    }
}

/// A layer's mixer, with what it computes for the tokens at hand.
enum Paired<'a> {
    Attention(Attending<'a>),
    DeltaNet(&'a DeltaNet, &'a DeltaActivations),
}

impl MixerWeights {
    fn with<'a>(&'a self, engine: &'a Engine, now: &'a Activations) -> Result<Paired<'a>> {
        match (self, &now.mixing) {
            (Self::Attention(weights), Mixing::Attention(own)) => {
                Ok(Paired::Attention(Attending { engine, weights, now, own }))
            }
            (Self::DeltaNet(net), Mixing::DeltaNet(own)) => Ok(Paired::DeltaNet(net, own)),
            _ => bail!("the activations are for another kind of layer"),
        }
    }

    /// From `now.projected` to `now.mixed()`.
    pub fn forward(&self, engine: &Engine, now: &Activations, context: Context) -> Result<()> {
        let (net, own) = match self.with(engine, now)? {
            Paired::Attention(attending) => return attending.forward(context),
            Paired::DeltaNet(net, own) => (net, own),
        };
        let (segments, states) = match context {
            Context::Packed(packed) => (packed.segments()?, None),
            Context::Prompts { packed, cache, .. } => (packed.segments()?, Some(cache.states()?)),
            Context::Rows { segments, cache, .. } => {
                (segments.context("the rows have no segments")?, Some(cache.states()?))
            }
        };
        engine.delta_net(now.mixed(), &now.projected, own, net, segments, states)
    }

    /// Computes again what follows from the costly activations.
    pub fn restore(&self, engine: &Engine, now: &Activations, packed: &Packed) -> Result<()> {
        match self.with(engine, now)? {
            Paired::Attention(attending) => attending.restore(packed),
            Paired::DeltaNet(net, own) => {
                engine.restore_delta_net(now.mixed(), &now.projected, own, net, packed.segments()?)
            }
        }
    }

    /// The gradient of `now.projected`.
    pub fn backward(&self, engine: &Engine, now: &Activations, packed: &Packed, d_mixed: &Tensor) -> Result<Tensor> {
        match self.with(engine, now)? {
            Paired::Attention(attending) => attending.backward(packed, d_mixed),
            Paired::DeltaNet(net, own) => {
                engine.delta_net_backward(&now.projected, own, net, packed.segments()?, d_mixed)
            }
        }
    }
}
