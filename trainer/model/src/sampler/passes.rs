//! The sampler's passes through the decoder: reading prompts, and a step of the rows.

use super::{sequence::Prompt, state::Buffers};
use crate::{
    activations::Activations,
    decoder::{Attend, Decoder},
    kept::Kept,
};
use anyhow::Result;
use candle_core::Tensor;
use stretch_kernels::{Cache, Cut, Rotation, Softmax, Span, Store};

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
    pub cache: &'a [Cache],
    pub positions: &'a Rotation,
    pub softmax: Softmax,
    pub cut: Cut,
}

impl Passes<'_> {
    /// Turns `x` into the last layer's output. `layer` does the work of the one with that index.
    fn forward(
        &self,
        x: &Tensor,
        now: &Activations,
        saving: Option<Saving>,
        layer: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let decoder = &self.decoder;
        for index in 0..self.cache.len() {
            decoder.begin_layer(index, x, now, (index > 0).then_some(now))?;
            layer(index)?;
            if let Some(Saving { kept, slots }) = saving {
                decoder.engine.save(&kept.layers[index], &now.costly(x), slots)?;
            }
        }
        decoder.finish(x, now)?;
        if let Some(Saving { kept, slots }) = saving {
            decoder.engine.save(&kept.hidden, &[x], slots)?;
        }
        Ok(())
    }

    /// Prompts attend to their keys and values in one piece, as in an update. The pages get a copy.
    pub fn prefill(&self, prompts: &[&Prompt], kept: Option<&Kept>) -> Result<()> {
        let mut ids: Vec<u32> = Vec::new();
        let mut positions: Vec<u32> = Vec::new();
        let mut cache_slots: Vec<u32> = Vec::new();
        let mut kept_slots: Vec<u32> = Vec::new();
        let mut spans = Vec::new();
        for prompt in prompts {
            let length = prompt.ids.len();
            ids.extend(prompt.ids);
            positions.extend(0..length as u32);
            cache_slots.extend(prompt.slots());
            if let Some(first) = kept.and_then(|kept| kept.prompt_slot(prompt.request)) {
                kept_slots.extend((first..).take(length));
            }
            spans.push(Span { prefix: length, branches: Vec::new() });
        }

        let decoder = &self.decoder;
        let tape = decoder.tape(decoder.embed(&ids)?)?;
        let now = &tape.activations;
        let in_batch = decoder.rotation(&positions)?;
        let in_pages = in_batch.in_slots(decoder.engine, &cache_slots)?;
        let packing = decoder.packing(&spans)?;
        self.forward(&tape.input, now, Saving::new(kept, &kept_slots), |index| {
            decoder.layer(index, &tape.input, now, &Attend::Packed(&tape.key_values, &in_batch, &packing))?;
            decoder.split_heads(index, now, Store::Cache(&self.cache[index]), &in_pages)
        })
    }

    /// Each row reads its last token into the cache.
    pub fn read(&self, buffers: &Buffers, saving: Option<Saving>) -> Result<()> {
        let Buffers { rows, x, activations, .. } = buffers;
        let decoder = &self.decoder;
        decoder.engine.embed_rows(x, rows, &decoder.base.embedding, self.positions)?;
        self.forward(x, activations, saving, |index| {
            decoder.layer(index, x, activations, &Attend::Cached(&self.cache[index], rows))
        })
    }

    /// And draws the next.
    pub fn step(&self, buffers: &Buffers, saving: Option<Saving>) -> Result<()> {
        self.read(buffers, saving)?;
        let logits = self.decoder.logits(&buffers.head, &buffers.x)?;
        self.decoder.engine.cut(logits, self.softmax, self.cut)?;
        self.decoder.engine.draw(&buffers.rows, logits, self.softmax)
    }
}
