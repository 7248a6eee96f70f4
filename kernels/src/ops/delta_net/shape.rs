//! A delta net's sizes, weights and states, and where each thing stands in a row.
//!
//! A row of the projection is the channels (queries, keys, values), the output's gates, and then for each head the
//! logit of its strength and the input of its decay. A row of the signals is the channels, the strengths and the decays.

use crate::{
    Engine,
    gpu::{Arg, WARP},
};
use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};

/// As in shape.cu. A thread holds a whole row or column of a state.
const WIDEST_ON_A_GPU: usize = 128;
/// The backward pass keeps a state, and its gradient, for every so many tokens.
pub(super) const CHUNK: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct DeltaHeads {
    /// Of queries, and of keys. Each serves some neighbouring heads of values.
    pub keys: usize,
    /// Each has a state, [`key_width`, `value_width`].
    pub values: usize,
    pub key_width: usize,
    pub value_width: usize,
    /// The tokens that the convolution spans: at least two.
    pub taps: usize,
}

impl DeltaHeads {
    pub(crate) fn check_for_gpu(self) -> Result<()> {
        let width = self.key_width.max(self.value_width);
        ensure!(
            width <= WIDEST_ON_A_GPU,
            "on a GPU, a delta net's heads may be at most {WIDEST_ON_A_GPU} wide, not {width}"
        );
        Ok(())
    }

    pub(super) fn key_columns(self) -> usize {
        self.keys * self.key_width
    }

    pub fn value_columns(self) -> usize {
        self.values * self.value_width
    }

    /// The columns that go through the convolution.
    pub fn channels(self) -> usize {
        2 * self.key_columns() + self.value_columns()
    }

    /// Where the strengths' logits start in the projection.
    pub(super) fn logits_start(self) -> usize {
        self.channels() + self.value_columns()
    }

    pub fn projected_width(self) -> usize {
        self.logits_start() + 2 * self.values
    }

    pub fn signal_width(self) -> usize {
        self.channels() + 2 * self.values
    }

    /// For one token and head: its query's, its key's, its value's, its strength's logit's and its log-decay's.
    pub(super) fn gradient_width(self) -> usize {
        2 * self.key_width + self.value_width + 2
    }

    /// Of one head's state. Its rows are padded: to whole strips for a CPU, and to one pitch for a GPU.
    pub(super) fn state_size(self) -> usize {
        self.key_width * self.value_width.next_multiple_of(WIDEST_ON_A_GPU)
    }

    /// The f32 numbers in one slot of one layer's `States`.
    pub fn slot_size(self) -> usize {
        self.values * self.state_size() + (self.taps - 1) * self.channels()
    }

    /// The f32 numbers for each token that the backward pass works in.
    pub fn working_size(self) -> usize {
        let checkpoints = 2 * Self::CHECKPOINTS_PER_CHUNK * self.state_size() / CHUNK;
        self.values * (checkpoints + self.gradient_width() + self.value_width) + self.channels()
    }

    /// On average. Short branches have more, and then the heads take turns at the memory.
    pub(super) const CHECKPOINTS_PER_CHUNK: usize = 2;

    /// A thread for each row or column of a state.
    pub(super) fn threads(self) -> usize {
        self.key_width.max(self.value_width).next_multiple_of(WARP)
    }

    /// A kernel's arguments: the given ones, and then `DELTA_PARAMETERS` of shape.cu.
    pub(super) fn after<'a>(self, args: &[Arg<&'a Tensor>]) -> Vec<Arg<&'a Tensor>> {
        [args, &[self.keys, self.values, self.key_width, self.value_width, self.taps].map(Arg::Int)].concat()
    }
}

/// The frozen weights, in f32.
pub struct DeltaNet {
    pub heads: DeltaHeads,
    /// [`taps`, `channels`]. The last tap takes the token itself.
    pub convolution: Tensor,
    /// [2, `values`]. A head's log-decay is minus the first times the softplus of its input plus the second.
    pub decay: Tensor,
    /// [`value_width`]
    pub norm: Tensor,
    pub epsilon: f32,
}

/// One layer's part of the sampler's cache. A slot holds all that the layer keeps of a sequence.
pub struct States {
    /// [`values`, slots, `state_size`]
    pub(super) matrices: Tensor,
    /// [slots x (`taps` - 1), `channels`]: the convolution's latest inputs, oldest first.
    pub(super) recent: Tensor,
}

impl Engine {
    /// A slot holds nothing until it is written.
    pub fn states(&self, heads: DeltaHeads, slots: usize) -> Result<States> {
        Ok(States {
            matrices: self.output((heads.values, slots, heads.state_size()), DType::F32)?,
            recent: self.output((slots * (heads.taps - 1), heads.channels()), DType::F32)?,
        })
    }
}
