//! Where a pass finds the tokens that its own follow.

use crate::{Base, layer::Mixer};
use anyhow::{Context as _, Result, bail};
use stretch_kernels::{Cache, Engine, Heads, Packing, Rotation, Rows, Segments, Span, States};

/// Spans of tokens, one after another, in the form that each kind of layer takes.
pub(crate) struct Packed {
    pub at: Rotation,
    /// For each window that a layer has.
    packings: Vec<(Option<usize>, Packing)>,
    segments: Option<Segments>,
}

impl Packed {
    /// `places` are those of the tokens' angles. With `state_slots`, each span leaves its state in that slot of the cache.
    pub fn new(base: &Base, spans: &[Span], places: &[u32], state_slots: Option<&[u32]>) -> Result<Self> {
        let Base { engine, architecture, .. } = base;
        let mut packings = Vec::new();
        for heads in architecture.attention_layers() {
            if packings.iter().all(|(window, _)| *window != heads.window) {
                packings.push((heads.window, engine.packing(spans, heads)?));
            }
        }
        let in_order: Vec<u32> = (0..places.len() as u32).collect();
        Ok(Self {
            at: engine.rotation(&architecture.ropes, places, &in_order)?,
            packings,
            segments: architecture.delta_heads().map(|heads| engine.segments(spans, heads, state_slots)).transpose()?,
        })
    }

    pub fn packing(&self, heads: Heads) -> Result<&Packing> {
        let found = self.packings.iter().find(|(window, _)| *window == heads.window);
        found.map(|(_, packing)| packing).context("the tokens are packed for another model")
    }

    pub fn segments(&self) -> Result<&Segments> {
        self.segments.as_ref().context("the tokens are packed for another model")
    }
}

/// One layer's part of the sampler's cache.
pub(crate) enum LayerCache {
    KeyValues(Cache),
    States(States),
}

impl LayerCache {
    pub fn new(engine: &Engine, mixer: Mixer, pages: usize, states: usize) -> Result<Self> {
        Ok(match mixer {
            Mixer::Attention { heads, .. } => Self::KeyValues(engine.cache(heads, pages)?),
            Mixer::DeltaNet(heads) => Self::States(engine.states(heads, states)?),
        })
    }

    pub fn key_values(&self) -> Result<&Cache> {
        let Self::KeyValues(cache) = self else { bail!("the cache is for a delta net") };
        Ok(cache)
    }

    pub fn states(&self) -> Result<&States> {
        let Self::States(states) = self else { bail!("the cache is for attention") };
        Ok(states)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Context<'a> {
    /// Among themselves.
    Packed(&'a Packed),
    /// The same, for prompts that the cache is to hold too. `in_pages` has their slots there.
    Prompts { packed: &'a Packed, in_pages: &'a Rotation, cache: &'a LayerCache },
    /// In the cache. Only a model with delta nets has `segments`.
    Rows { rows: &'a Rows, segments: Option<&'a Segments>, cache: &'a LayerCache },
}
