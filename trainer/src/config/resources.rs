//! The tables that say how a run uses its machines: `[checkpoint]`, `[memory]`, `[gpu]`, `[ranks]` and `[wandb]`.

use super::ranges::{MAX_TOKENS, check_count, check_number};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use stretch_model::{FastPath, FastPaths};

/// Those that every run has: the Scaffolder's, the Learner's, and the one for supervised steps.
pub const OPTIMISERS: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    /// Steps between two.
    pub every: usize,
    /// The newest so many stay. 0 keeps all.
    pub keep: usize,
}

impl Checkpoint {
    pub(super) fn check(&self) -> Result<()> {
        check_count("checkpoint.every", self.every, 1..=usize::MAX)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    /// Use at most this much. 0 is all that the device has free.
    pub limit_gib: f64,
    /// Tokens in one pass of an update. 0 leaves it to the memory plan.
    pub micro_batch_tokens: usize,
    /// On a CPU, room for the sampler's activations, which save the update its forward pass.
    pub reuse_gib: f64,
}

impl Memory {
    pub fn check(&self) -> Result<()> {
        check_number("memory.limit_gib", self.limit_gib, 0.0..=1e6)?;
        check_count("memory.micro_batch_tokens", self.micro_batch_tokens, 0..=MAX_TOKENS)?;
        check_number("memory.reuse_gib", self.reuse_gib, 0.0..=1e6)
    }

    pub fn limit_bytes(&self) -> u64 {
        if self.limit_gib > 0.0 { (self.limit_gib * f64::from(1 << 30)) as u64 } else { u64::MAX }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    /// Replay the decode step as a captured graph, in place of launching each kernel.
    pub graphs: bool,
    /// Multiply by a frozen weight and the adapter's B at once.
    pub fused_lora: bool,
    /// Attend over prompts and updates on tensor cores, with no scores in memory.
    pub flash_attention: bool,
    /// Attend in a decode step on tensor cores, and read a prompt once for the rows that share it.
    pub mma_decode: bool,
    /// Norm, RoPE and the gated unit with 16-byte loads, and each sum within the norm that follows it.
    pub wide_kernels: bool,
    /// Sample with a second copy of the layers' weights in FP8. The update stays bf16.
    pub fp8: bool,
}

impl Gpu {
    pub fn fast_paths(&self) -> FastPaths {
        FastPaths::those(|path| match path {
            FastPath::Graphs => self.graphs,
            FastPath::FusedLora => self.fused_lora,
            FastPath::FlashAttention => self.flash_attention,
            FastPath::MmaDecode => self.mma_decode,
            FastPath::WideKernels => self.wide_kernels,
            FastPath::Fp8 => self.fp8,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ranks {
    /// All ranks end if one is silent for so long, or so late for an exchange.
    pub timeout_seconds: f64,
}

impl Ranks {
    pub(super) fn check(&self) -> Result<()> {
        check_number("ranks.timeout_seconds", self.timeout_seconds, 1.0..=1e6)
    }
}

/// Weights & Biases.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wandb {
    /// Empty logs nothing there.
    pub project: String,
    /// Empty is the client's default.
    pub entity: String,
    /// Empty is the run's folder.
    pub name: String,
    /// The program that has the client.
    pub python: String,
}
