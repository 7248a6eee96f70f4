//! The sampler's activations, kept so that an update on the same weights needs no forward pass.

use crate::{Architecture, Request, Trace, decoder::Decoder};
use anyhow::Result;
use std::collections::HashMap;
use stretch_kernels::{Row, Stash};

type ByTokens<T> = HashMap<Vec<u32>, T>;

pub(crate) struct Kept {
    /// Cache slots below this are kept.
    pub slots: usize,
    pub layers: Vec<Stash>,
    /// The last layer's output.
    pub hidden: Stash,
    /// The first slot of each prompt and answer. Equal ones have equal activations, so any copy serves.
    places: ByTokens<(u32, ByTokens<u32>)>,
}

impl Kept {
    /// Numbers for one token in one layer: the widths of `Activations::costly`.
    pub fn width(architecture: &Architecture, rank: usize) -> usize {
        let heads = architecture.heads;
        2 * architecture.hidden + heads.fused_width() + heads.query_width() + 2 * architecture.feed_forward + 7 * rank
    }

    pub fn new(decoder: &Decoder, rank: usize, slots: usize) -> Result<Self> {
        let (engine, architecture) = (decoder.engine, &decoder.base.architecture);
        let layers = (0..architecture.layers).map(|_| engine.stash(slots, Self::width(architecture, rank), false));
        let hidden = engine.stash(slots, architecture.hidden, true)?;
        Ok(Self { slots, layers: layers.collect::<Result<_>>()?, hidden, places: HashMap::new() })
    }

    pub fn record(&mut self, request: &Request, row: &Row, trace: &Trace) {
        if row.own().start < self.slots {
            let place =
                self.places.entry(request.prompt.clone()).or_insert((row.prompt().start as u32, HashMap::new()));
            place.1.insert(trace.ids.clone(), row.own().start as u32);
        }
    }

    /// The first slot of a prompt and of each answer; `None` unless all were kept.
    pub fn find<'a>(&self, prompt: &[u32], answers: impl Iterator<Item = &'a [u32]>) -> Option<(u32, Vec<u32>)> {
        let (start, places) = self.places.get(prompt)?;
        Some((*start, answers.map(|ids| places.get(ids).copied()).collect::<Option<_>>()?))
    }
}
