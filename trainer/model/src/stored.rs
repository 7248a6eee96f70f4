//! What the forward pass of an update leaves of each layer for the backward pass.

use crate::{
    batch::Batch,
    decoder::{Decoder, Tape},
};
use anyhow::Result;
use candle_core::Tensor;
use stretch_kernels::Stash;

pub(crate) enum Stored {
    Tape(Box<Tape>),
    /// A CPU's: a third of the tape's size in bf16, and so far fewer pages to touch.
    Costly(Stash),
    /// Where memory is short. The layer is computed again.
    Input(Tensor),
}

fn all_slots(batch: &Batch) -> Vec<u32> {
    (0..batch.ids.len() as u32).collect()
}

impl Stored {
    pub fn new(decoder: &Decoder, batch: &Batch, tape: Tape) -> Result<Self> {
        if decoder.engine.is_gpu() {
            return Ok(Self::Tape(Box::new(tape)));
        }
        let costly = || tape.activations.costly(&tape.input);
        let width = costly().map(|part| part.dims()[1]).sum();
        let stash = decoder.engine.stash(batch.ids.len(), width, false)?;
        decoder.engine.save(&stash, costly(), &all_slots(batch))?;
        Ok(Self::Costly(stash))
    }

    pub fn into_tape(self, decoder: &Decoder, batch: &Batch, layer: usize) -> Result<Tape> {
        match self {
            Self::Tape(tape) => Ok(*tape),
            Self::Costly(stash) => decoder.restore_layer(layer, &stash, &all_slots(batch), &batch.packed),
            // It is rounded as a stored one is, so that free memory changes no result.
            Self::Input(x) => Self::new(decoder, batch, batch.forward_layer(decoder, layer, x, None)?)?
                .into_tape(decoder, batch, layer),
        }
    }
}
