//! The parts of a layer. It mixes tokens, and then feeds each forward. Each half has a product going in and one coming out.

use anyhow::Result;
use stretch_kernels::{DeltaHeads, Heads};

/// How a layer mixes tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Mixer {
    Attention {
        heads: Heads,
        /// Which of the model's RoPEs it takes, if any.
        rope: Option<usize>,
    },
    DeltaNet(DeltaHeads),
}

/// A layer's projections, fused into four products by their input.
#[derive(Clone, Copy)]
pub(crate) enum Fused {
    IntoMixer,
    OutOfMixer,
    GateUp,
    Down,
}

impl Fused {
    pub const ALL: [Self; 4] = [Self::IntoMixer, Self::OutOfMixer, Self::GateUp, Self::Down];
}

/// One of those products.
pub(crate) struct Product {
    pub inputs: usize,
    /// Each projection's module within the layer, and its outputs.
    pub parts: Vec<(&'static str, usize)>,
}

impl Product {
    pub fn outputs(&self) -> usize {
        self.parts.iter().map(|(_, outputs)| outputs).sum()
    }
}

/// The RMSNorms around a layer's two halves. One that comes after a half applies before the residual sum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Norms<T> {
    pub before_mixer: Option<T>,
    pub after_mixer: Option<T>,
    pub before_feed_forward: Option<T>,
    pub after_feed_forward: Option<T>,
}

impl<T> Norms<T> {
    pub fn all(self) -> impl Iterator<Item = T> {
        [self.before_mixer, self.after_mixer, self.before_feed_forward, self.after_feed_forward].into_iter().flatten()
    }

    pub fn try_map<U>(self, change: impl Fn(T) -> Result<U>) -> Result<Norms<U>> {
        let changed = |norm: Option<T>| norm.map(&change).transpose();
        Ok(Norms {
            before_mixer: changed(self.before_mixer)?,
            after_mixer: changed(self.after_mixer)?,
            before_feed_forward: changed(self.before_feed_forward)?,
            after_feed_forward: changed(self.after_feed_forward)?,
        })
    }
}
