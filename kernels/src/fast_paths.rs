//! Faster ways to run on a GPU. Each has a plain twin that gives the same result, but for rounding.

use crate::{Heads, Precision};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FastPath {
    /// Replays a decode step as a captured graph instead of launching its kernels one by one.
    Graphs,
    /// Multiplies by a frozen weight and the adapter's B in one product.
    FusedLora,
    /// Attention over packed tokens with no scores in memory.
    FlashAttention,
    /// Decode attention on tensor cores, which reads a prompt once for the rows that share it.
    MmaDecode,
    /// Elementwise kernels with 16-byte loads.
    WideKernels,
    /// A decode step's products in FP8. A CPU imitates its rounding, to measure what that does.
    Fp8,
}

impl FastPath {
    pub const ALL: [Self; 6] =
        [Self::Graphs, Self::FusedLora, Self::FlashAttention, Self::MmaDecode, Self::WideKernels, Self::Fp8];

    /// As in the settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Graphs => "graphs",
            Self::FusedLora => "fused_lora",
            Self::FlashAttention => "flash_attention",
            Self::MmaDecode => "mma_decode",
            Self::WideKernels => "wide_kernels",
            Self::Fp8 => "fp8",
        }
    }

    /// Why it cannot serve such a model, if it cannot.
    pub fn obstacle(self, precision: Precision, heads: Heads) -> Option<&'static str> {
        match self {
            Self::Graphs | Self::FusedLora => None,
            _ if precision != Precision::Bf16 => Some("it needs bf16"),
            Self::WideKernels | Self::Fp8 => None,
            _ if ![64, 128, 256].contains(&heads.width) => Some("it needs heads of 64, 128 or 256"),
            _ => (heads.group > 64).then_some("it needs groups of at most 64 heads"),
        }
    }
}

/// Those that are switched on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastPaths([bool; FastPath::ALL.len()]);

impl FastPaths {
    pub const NONE: Self = Self([false; FastPath::ALL.len()]);

    pub fn those(is_on: impl FnMut(FastPath) -> bool) -> Self {
        Self(FastPath::ALL.map(is_on))
    }

    pub fn has(self, path: FastPath) -> bool {
        self.0[path as usize]
    }

    pub fn with(self, path: FastPath) -> Self {
        Self::those(|other| other == path || self.has(other))
    }

    pub fn without(self, path: FastPath) -> Self {
        Self::those(|other| other != path && self.has(other))
    }
}

impl Default for FastPaths {
    /// FP8 changes what is sampled, so it must be asked for.
    fn default() -> Self {
        Self::those(|path| path != FastPath::Fp8)
    }
}
