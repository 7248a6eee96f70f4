//! The sampler's passes through the decoder: reading prompts, and a step of the rows.

use super::{sequence::Prompt, state::Buffers};
use crate::{
    activations::{Pass, Workspace},
    context::{Context, LayerCache, Packed},
    decoder::Decoder,
    kept::Kept,
};
use anyhow::Result;
use candle_core::Tensor;
use stretch_kernels::{Cut, Rotation, Softmax, Span};

/// Where a pass saves the activations of its first rows.
#[derive(Clone, Copy)]
pub(super) struct Saving<'a> {
    kept: &'a Kept,
    /// One for each of those rows.
    slots: &'a [u32],
}

impl<'a> Saving<'a> {
    pub fn new(kept: Option<&'a Kept>, slots: &'a [u32]) -> Option<Self> {
        kept.filter(|_| !slots.is_empty()).map(|kept| Self { kept, slots })
    }
}

pub(super) struct Passes<'a> {
    pub decoder: Decoder<'a>,
    pub cache: &'a [LayerCache],
    pub positions: &'a Rotation,
    pub softmax: Softmax,
    pub cut: Cut,
}

impl Passes<'_> {
    /// Turns `x` into the last layer's output. `context` gives a layer's, from its cache.
    fn forward<'c>(
        &'c self,
        x: &Tensor,
        workspace: &Workspace,
        saving: Option<Saving>,
        context: impl Fn(&'c LayerCache) -> Context<'c>,
    ) -> Result<()> {
        let decoder = &self.decoder;
        let mut before = None;
        for (index, (mixer, cache)) in decoder.base.architecture.layers.iter().zip(self.cache).enumerate() {
            let now = workspace.of(*mixer);
            decoder.begin_layer(index, x, now, before.replace(now))?;
            decoder.layer(index, x, now, context(cache))?;
            if let Some(Saving { kept, slots }) = saving {
                decoder.engine.save(&kept.layers[index], now.costly(x), slots)?;
            }
        }
        before.map_or(Ok(()), |last| decoder.finish(x, last))?;
        if let Some(Saving { kept, slots }) = saving {
            decoder.engine.save(&kept.hidden, [x], slots)?;
        }
        Ok(())
    }

    /// Prompts attend to their keys and values in one piece, as in an update. The pages get a copy.
    pub fn prefill(&self, prompts: &[&Prompt], kept: Option<&Kept>) -> Result<()> {
        let mut ids: Vec<u32> = Vec::new();
        let mut places: Vec<u32> = Vec::new();
        let mut cache_slots: Vec<u32> = Vec::new();
        let mut kept_slots: Vec<u32> = Vec::new();
        let mut spans = Vec::new();
        for prompt in prompts {
            let length = prompt.ids.len();
            ids.extend(prompt.ids);
            places.extend((prompt.first_place..).take(length));
            cache_slots.extend(prompt.slots());
            if let Some(first) = kept.and_then(|kept| kept.prompt_slot(prompt.request)) {
                kept_slots.extend((first..).take(length));
            }
            spans.push(Span { prefix: length, branches: Vec::new() });
        }

        let decoder = &self.decoder;
        let state_slots: Vec<u32> = prompts.iter().filter_map(|prompt| prompt.held.state).collect();
        let packed = &Packed::new(decoder.base, &spans, &places, Some(&state_slots))?;
        let in_pages = &packed.at.in_slots(decoder.engine, &cache_slots)?;
        let workspace = Workspace::new(decoder.base, decoder.adapter.rank, ids.len(), Pass::Packed)?;
        let saving = Saving::new(kept, &kept_slots);
        self.forward(&decoder.embed(&ids)?, &workspace, saving, |cache| Context::Prompts { packed, in_pages, cache })
    }

    /// Each row reads its last token into the cache.
    pub fn read(&self, buffers: &Buffers, saving: Option<Saving>) -> Result<()> {
        let Buffers { rows, segments, x, workspace, .. } = buffers;
        let Decoder { base, engine, .. } = self.decoder;
        engine.embed_rows(x, rows, &base.embedding, base.architecture.embedding_scale, self.positions)?;
        let segments = segments.as_ref();
        if let Some(segments) = segments {
            engine.segment_rows(segments, rows)?;
        }
        self.forward(x, workspace, saving, |cache| Context::Rows { rows, segments, cache })
    }

    /// And draws the next.
    pub fn step(&self, buffers: &Buffers, saving: Option<Saving>) -> Result<()> {
        self.read(buffers, saving)?;
        let logits = self.decoder.logits(&buffers.head, &buffers.x)?;
        self.decoder.engine.cut(logits, self.softmax, self.cut)?;
        self.decoder.engine.draw(&buffers.rows, logits, self.softmax)
    }
}
