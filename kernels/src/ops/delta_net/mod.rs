//! A gated delta net, which Qwen3.5 has in place of attention in most layers.
//!
//! A short convolution turns the projection into signals. By those, each head corrects a matrix, its state, and reads
//! from it. What it reads is normalised and gated. A prefix is computed once, and its branches fork its state.

mod gated_norm;
mod rule;
mod rule_backward;
mod segments;
mod shape;
mod signals;
mod strip;
#[cfg(test)]
mod tests;

pub use segments::Segments;
pub use shape::{DeltaHeads, DeltaNet, States};

use crate::Engine;
use anyhow::Result;
use candle_core::{DType, Tensor};

/// What a delta net computes on the way to its output.
pub struct DeltaActivations {
    /// [T, `signal_width`] in f32.
    signals: Tensor,
    /// [T, `value_columns`]: what the queries read from the states.
    pub read: Tensor,
}

impl DeltaActivations {
    /// For fewer tokens, in the same memory.
    pub fn first(&self, tokens: usize) -> Result<Self> {
        Ok(Self { signals: self.signals.narrow(0, 0, tokens)?, read: self.read.narrow(0, 0, tokens)? })
    }
}

impl Engine {
    pub fn delta_activations(&self, tokens: usize, heads: DeltaHeads) -> Result<DeltaActivations> {
        if self.is_gpu() {
            heads.check_for_gpu()?;
        }
        Ok(DeltaActivations {
            signals: self.output((tokens, heads.signal_width()), DType::F32)?,
            read: self.activations(tokens, heads.value_columns())?,
        })
    }

    /// `y` is [T, `value_columns`]. `states` are those whose slots the segments name, if they name any.
    pub fn delta_net(
        &self,
        y: &Tensor,
        projected: &Tensor,
        now: &DeltaActivations,
        net: &DeltaNet,
        segments: &Segments,
        states: Option<&States>,
    ) -> Result<()> {
        self.delta_signals(&now.signals, projected, net, segments, states)?;
        match states {
            Some(states) => {
                self.save_recent_inputs(states, projected, net.heads, segments)?;
                self.delta_rule(&now.read, &now.signals, net.heads, segments, states)?;
            }
            None => {
                let forks = self.states(net.heads, segments.links()?.forks.max(1))?;
                self.delta_rule(&now.read, &now.signals, net.heads, segments, &forks)?;
            }
        }
        self.gated_norm(y, &now.read, projected, net)
    }

    /// Computes again all that follows from the projection and `now.read` at little cost.
    pub fn restore_delta_net(
        &self,
        y: &Tensor,
        projected: &Tensor,
        now: &DeltaActivations,
        net: &DeltaNet,
        segments: &Segments,
    ) -> Result<()> {
        self.delta_signals(&now.signals, projected, net, segments, None)?;
        self.gated_norm(y, &now.read, projected, net)
    }

    /// The gradient of the projection.
    pub fn delta_net_backward(
        &self,
        projected: &Tensor,
        now: &DeltaActivations,
        net: &DeltaNet,
        segments: &Segments,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let d_projected = self.output(projected.shape(), self.dtype())?;
        let d_read = self.gated_norm_backward(&d_projected, &now.read, projected, net, dy)?;
        let d_signals = self.delta_rule_backward(&now.signals, &d_read, net.heads, segments)?;
        self.delta_signals_backward(&d_projected, projected, &d_signals, net, segments)?;
        Ok(d_projected)
    }
}
