//! The frozen weights, on their device.

use crate::{
    Architecture, WeightFiles,
    layer::{Fused, Mixer, Norms},
    tensor_names::{
        CONVOLUTION, DECAY_BIAS, EMBEDDING, FINAL_NORM, GATED_NORM, HEAD, KEY_NORM, LOG_DECAY_RATE, QUERY_NORM,
        expected_tensors, in_layer,
    },
};
use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use half::bf16;
use rayon::prelude::*;
use std::{collections::HashMap, ops::Range};
use stretch_kernels::{DeltaHeads, DeltaNet, Engine, Frozen, HeadNorm, Heads, mix};

/// cuBLAS is much slower unless the logits' rows are aligned, and OLMo 3's vocabulary would not be.
const GPU_LOGIT_MULTIPLE: usize = 8;

pub(crate) struct Attention {
    pub heads: Heads,
    /// The columns of a token's angles that it takes.
    pub angles: Range<usize>,
    /// Zeros where the model has none.
    pub bias: Tensor,
    pub norm: Option<HeadNorm>,
}

pub(crate) enum MixerWeights {
    Attention(Attention),
    DeltaNet(DeltaNet),
}

pub(crate) struct Layer {
    pub norms: Norms<Tensor>,
    pub mixer: MixerWeights,
    /// Indexed by `Fused`.
    pub products: Vec<Frozen>,
}

pub struct Base {
    pub(crate) engine: Engine,
    pub(crate) architecture: Architecture,
    /// Tokens that the tokenizer has; the head's further rows are padding.
    pub(crate) tokens: usize,
    pub(crate) embedding: Tensor,
    pub(crate) layers: Vec<Layer>,
    pub(crate) final_norm: Tensor,
    pub(crate) head: Frozen,
    /// The head's rows, with any that a GPU adds.
    pub(crate) logits: usize,
}

/// Numbers in (-bound, bound) that depend on `key` alone.
pub(crate) fn uniform(key: u64, count: usize, bound: f32) -> Vec<f32> {
    each_uniform(key, count, bound).collect()
}

fn each_uniform(key: u64, count: usize, bound: f32) -> impl IndexedParallelIterator<Item = f32> {
    let key = mix(key);
    (0..count).into_par_iter().map(move |i| ((mix(key ^ i as u64) >> 40) as f32 / (1 << 23) as f32 - 1.0) * bound)
}

/// Puts a checkpoint's tensors on the device, in the form that the operations take.
struct Loader<'a> {
    engine: &'a Engine,
    architecture: &'a Architecture,
    read: &'a dyn Fn(&str) -> Result<Tensor>,
}

impl Loader<'_> {
    fn floats(&self, name: &str) -> Result<Tensor> {
        Ok((self.read)(name)?.to_dtype(DType::F32)?.to_device(self.engine.device())?)
    }

    /// What an RMSNorm multiplies by.
    fn norm(&self, name: &str) -> Result<Tensor> {
        let weight = self.floats(name)?;
        Ok(if self.architecture.family.norms_add_one { (weight + 1.0)? } else { weight })
    }

    /// The weights or biases of a product's projections, one under another, in host memory.
    fn stacked(&self, layer: usize, fused: Fused, kind: &str) -> Result<Tensor> {
        let product = self.architecture.product(self.architecture.layers[layer], fused);
        let parts = product.parts.iter().map(|(name, _)| (self.read)(&in_layer(layer, &format!("{name}.{kind}"))));
        Ok(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?)
    }

    fn attention(&self, layer: usize, heads: Heads, rope: Option<usize>) -> Result<Attention> {
        let architecture = self.architecture;
        let bias = match architecture.family.qkv_bias {
            true => self.stacked(layer, Fused::IntoMixer, "bias")?.to_dtype(DType::F32)?,
            false => Tensor::zeros(heads.fused_width(), DType::F32, &Device::Cpu)?,
        };
        let norm = |span| {
            let of_queries = (self.norm(&in_layer(layer, QUERY_NORM))? * f64::from(architecture.query_scale))?;
            let weight = Tensor::cat(&[of_queries, self.norm(&in_layer(layer, KEY_NORM))?], 0)?;
            anyhow::Ok(HeadNorm { weight, span, epsilon: architecture.norm_epsilon })
        };
        Ok(Attention {
            heads,
            angles: rope.map_or(0..0, |rope| architecture.angles_of(rope)),
            bias: bias.to_device(self.engine.device())?,
            norm: architecture.family.head_norm.map(norm).transpose()?,
        })
    }

    fn delta_net(&self, layer: usize, heads: DeltaHeads) -> Result<DeltaNet> {
        let floats = |name: &str| self.floats(&in_layer(layer, name));
        Ok(DeltaNet {
            heads,
            convolution: floats(CONVOLUTION)?.squeeze(1)?.t()?.contiguous()?,
            decay: Tensor::stack(&[floats(LOG_DECAY_RATE)?.exp()?, floats(DECAY_BIAS)?], 0)?,
            // Unlike its family's other norms, this one has its weight as it is.
            norm: floats(GATED_NORM)?,
            epsilon: self.architecture.norm_epsilon,
        })
    }

    fn layer(&self, layer: usize) -> Result<Layer> {
        let freeze = |fused| self.engine.freeze_for_sampling(&self.stacked(layer, fused, "weight")?);
        Ok(Layer {
            norms: self
                .architecture
                .family
                .norms
                .try_map(|name| self.norm(&in_layer(layer, &format!("{name}.weight"))))?,
            mixer: match self.architecture.layers[layer] {
                Mixer::Attention { heads, rope } => MixerWeights::Attention(self.attention(layer, heads, rope)?),
                Mixer::DeltaNet(heads) => MixerWeights::DeltaNet(self.delta_net(layer, heads)?),
            },
            products: Fused::ALL.into_iter().map(freeze).collect::<Result<_>>()?,
        })
    }
}

impl Base {
    pub fn load(engine: Engine, architecture: Architecture, tokens: usize, files: &WeightFiles) -> Result<Self> {
        let architecture = files.as_saved(&architecture);
        let unused = files.unused(&architecture);
        if let Some(first) = unused.first() {
            log::warn!(
                "warning: the model's config.json has no place for {} of its tensors, such as {first:?}. \
                 They are left out, as in transformers",
                unused.len()
            );
        }
        Self::build(engine, architecture, tokens, |name| files.read(name))
    }

    /// Random bf16 weights of the true shapes, for timing a model without its files.
    pub fn random(engine: Engine, architecture: Architecture) -> Result<Self> {
        let shapes: HashMap<_, _> =
            expected_tensors(&architecture).into_iter().zip(0..).map(|((n, s), i)| (n, (s, i))).collect();
        let tokens = architecture.vocabulary;
        Self::build(engine, architecture, tokens, |name| {
            let (shape, key) = shapes.get(name).context("no such tensor")?;
            let bound = if let [_, inputs] = shape[..] { (inputs as f32).sqrt().recip() } else { 1.0 };
            let values = each_uniform(*key, shape.iter().product(), bound).map(bf16::from_f32).collect();
            Ok(Tensor::from_vec::<_, bf16>(values, &shape[..], &Device::Cpu)?)
        })
    }

    fn build(
        engine: Engine,
        architecture: Architecture,
        tokens: usize,
        read: impl Fn(&str) -> Result<Tensor>,
    ) -> Result<Self> {
        let loader = Loader { engine: &engine, architecture: &architecture, read: &read };
        let layers = (0..architecture.layers.len()).map(|layer| loader.layer(layer)).collect::<Result<_>>()?;
        let final_norm = loader.norm(FINAL_NORM)?;
        let embedding = read(EMBEDDING)?;
        let logits = architecture.vocabulary.next_multiple_of(if engine.is_gpu() { GPU_LOGIT_MULTIPLE } else { 1 });
        let saved_head = || if architecture.tied { Ok(embedding.clone()) } else { read(HEAD) };
        let head = engine.freeze(&saved_head()?.pad_with_zeros(0, 0, logits - architecture.vocabulary)?)?;
        let kept_as = if embedding.dtype() == DType::BF16 && !engine.is_gpu() { DType::BF16 } else { engine.dtype() };
        let embedding = embedding.to_dtype(kept_as)?.to_device(engine.device())?;
        Ok(Self { engine, architecture, tokens, embedding, layers, final_norm, head, logits })
    }

    pub(crate) fn check_tokens(&self, ids: &[u32]) -> Result<()> {
        ensure!(ids.iter().all(|id| (*id as usize) < self.tokens), "a token is outside the model's vocabulary");
        Ok(())
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }
}
