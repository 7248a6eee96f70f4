//! The arithmetic of stretch, over candle tensors. Internal: no stability is promised.
//!
//! Each file in `ops` holds one operation: its CPU version, its CUDA launch and, in its tests, a plain f64
//! reference. Gradients are operations too; candle's autograd is not used.
//!
//! Letters: T tokens, R rows, H hidden width, F feed-forward width, V vocabulary, J key-value heads,
//! G query heads for each of them, D head width, S cache slots.

#[cfg(test)]
mod check;
mod cpu;
mod engine;
mod fast_paths;
mod gpu;
mod graph;
mod heads;
mod host;
mod ops;
mod precision;
mod profile;
mod start_up;

use ops::matmul::Write;

pub use engine::Engine;
pub use fast_paths::{FastPath, FastPaths};
pub use gpu::counter::{Counter, Counts};
#[cfg(feature = "cuda")]
pub use gpu::nccl::Nccl;
pub use graph::Graph;
pub use heads::Heads;
pub use ops::{
    adamw::AdamStep,
    attention::Packing,
    cut::Cut,
    delta_net::{DeltaActivations, DeltaHeads, DeltaNet, Segments, States},
    dropout::Mask,
    flash_attention::EXTRA_ITEMS_PER_TILE,
    frozen::Frozen,
    glu::Activation,
    head_norm::{HeadNorm, NormSpan},
    lora::{Input, Lora, LoraWeights},
    rope::{Cache, Frequencies, KeyValues, Rotation, Store},
    row::{PAGE, Row, mix},
    rows::Rows,
    sample::Softmax,
    span::{Attended, Span},
    stash::Stash,
};
pub use precision::{FP8_MULTIPLE, Precision};
pub use start_up::{Finding, Widths};
