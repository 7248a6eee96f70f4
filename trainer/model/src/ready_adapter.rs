//! A policy's adapter as of now, in the form that products take.

use crate::{Adapter, Base, Limits, adapter::views, layer::Fused};
use anyhow::Result;
use stretch_kernels::Lora;

/// A policy without what it keeps from one call to the next.
#[derive(Clone, Copy)]
pub(crate) struct Weights<'a> {
    pub base: &'a Base,
    pub adapter: Option<&'a Adapter>,
    pub limits: Limits,
    pub version: u64,
}

/// The default is that of the backbone alone.
#[derive(Default)]
pub(crate) struct ReadyAdapter {
    /// By layer, then by `Fused`.
    products: Vec<Vec<Lora>>,
    pub rank: usize,
}

impl ReadyAdapter {
    pub fn for_forward(policy: Weights) -> Result<Self> {
        Self::new(policy, false)
    }

    pub fn for_both_ways(policy: Weights) -> Result<Self> {
        Self::new(policy, true)
    }

    fn new(policy: Weights, backward: bool) -> Result<Self> {
        let Some(adapter) = policy.adapter else { return Ok(Self::default()) };
        let engine = &policy.base.engine;
        let mut weights = adapter.weights.to_dtype(engine.dtype())?;
        // On a GPU `replace` writes to them, and in f32 they would still be the policy's own.
        if engine.is_gpu() {
            weights = weights.copy()?;
        }
        let ready = |weights| engine.lora(weights, adapter.shape.scale(), backward);
        let mut products = Vec::new();
        for layer in views(&weights, &policy.base.architecture, adapter.shape.rank)? {
            products.push(layer.into_iter().map(ready).collect::<Result<_>>()?);
        }
        Ok(Self { products, rank: adapter.shape.rank })
    }

    pub fn of(&self, layer: usize, fused: Fused) -> Option<&Lora> {
        self.products.get(layer).map(|products| &products[fused as usize])
    }

    /// Becomes `newer`, which has the same shape, in the memory that graphs know.
    pub fn replace(&mut self, newer: Self) -> Result<()> {
        let mut pairs = self.products.iter_mut().flatten().zip(newer.products.into_iter().flatten());
        pairs.try_for_each(|(lora, newer)| lora.replace(newer))
    }

    pub fn install(&self, base: &Base) -> Result<()> {
        let weights = base.layers.iter().flat_map(|layer| &layer.products);
        self.products.iter().flatten().zip(weights).try_for_each(|(lora, weight)| lora.install(weight))
    }
}
