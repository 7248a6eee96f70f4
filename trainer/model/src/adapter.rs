//! One LoRA adapter on every projection of every layer, as a single flat f32 tensor.
//!
//! The order is part of the checkpoint format. For each layer and each fused product: the projections' A
//! transposed and side by side, [inputs, parts x rank]; then each projection's B transposed, [rank, outputs].

use crate::{Architecture, base::uniform, layer::Product};
use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use stretch_kernels::{LoraWeights, mix};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoraShape {
    pub rank: usize,
    pub alpha: f64,
}

impl LoraShape {
    pub const MAX_RANK: usize = 1024;

    pub fn check_trainable(self) -> Result<()> {
        ensure!(self.alpha != 0.0, "an adapter whose lora_alpha is 0 cannot learn");
        Ok(())
    }

    pub(crate) fn scale(self) -> f32 {
        (self.alpha / self.rank as f64) as f32
    }

    pub(crate) fn parameters(self, architecture: &Architecture) -> usize {
        let of_product = |product: Product| product.parts.len() * product.inputs + product.outputs();
        self.rank * architecture.products().map(of_product).sum::<usize>()
    }
}

/// A clone shares the weights.
#[derive(Clone)]
pub struct Adapter {
    pub shape: LoraShape,
    pub(crate) weights: Tensor,
}

impl Adapter {
    /// As PEFT starts one: A uniform within 1/sqrt(inputs), B zero.
    pub fn fresh(architecture: &Architecture, shape: LoraShape, seed: u64) -> Result<Self> {
        let mut values = Vec::with_capacity(shape.parameters(architecture));
        for (product, index) in architecture.products().zip(0..) {
            let bound = (product.inputs as f32).sqrt().recip();
            values.extend(uniform(mix(seed) ^ index, product.inputs * product.parts.len() * shape.rank, bound));
            values.resize(values.len() + shape.rank * product.outputs(), 0.0);
        }
        Self::from_values(architecture, shape, values)
    }

    pub fn from_values(architecture: &Architecture, shape: LoraShape, values: Vec<f32>) -> Result<Self> {
        let count = shape.parameters(architecture);
        ensure!(
            values.len() == count,
            "the adapter has {} numbers, but rank {} on this model has {count}",
            values.len(),
            shape.rank
        );
        Ok(Self { shape, weights: Tensor::from_vec(values, count, &Device::Cpu)? })
    }

    pub fn values(&self) -> Result<Vec<f32>> {
        Ok(self.weights.to_vec1()?)
    }
}

/// Views into `flat`, indexed by layer and then by `Fused`.
pub(crate) fn views(flat: &Tensor, architecture: &Architecture, rank: usize) -> Result<Vec<Vec<LoraWeights>>> {
    let mut next = 0;
    let mut take = |rows: usize, columns: usize| {
        next += rows * columns;
        flat.narrow(0, next - rows * columns, rows * columns)?.reshape((rows, columns))
    };
    let mut of_product = |Product { inputs, parts }| {
        let a = take(inputs, parts.len() * rank)?;
        Ok(LoraWeights { a, b: parts.iter().map(|(_, outputs)| take(rank, *outputs)).collect::<Result<_, _>>()? })
    };
    let of_layer = |mixer: &_| architecture.products_of(*mixer).into_iter().map(&mut of_product).collect();
    architecture.layers.iter().map(of_layer).collect()
}
