//! Tokens and tensors: one decoder for Qwen2 and Llama with a LoRA adapter. It knows nothing of rewards.
//! Internal: no stability is promised.

mod adapter;
mod architecture;
mod base;
mod batch;
mod decoder;
mod kept;
mod loss;
mod memory;
mod merge;
mod objective;
mod optimiser;
mod peft;
mod policy;
mod sampler;
mod scheduler;
mod source;
#[cfg(test)]
mod tests;
mod tokenizer;
mod weight_files;

pub use adapter::{Adapter, LoraShape};
pub use architecture::Architecture;
pub use base::Base;
pub use loss::{Continuation, Count, Example, Gradient};
pub use memory::{Hardware, Limits, Plan, Workload};
pub use merge::save_merged;
pub use objective::Loss;
pub use optimiser::{Optimiser, Step, StepSize};
pub use peft::PeftAdapter;
pub use policy::Policy;
pub use sampler::{Request, Sampling, Trace};
pub use source::{Source, Unreachable};
#[cfg(feature = "cuda")]
pub use stretch_kernels::Nccl;
pub use stretch_kernels::{Dropout, Engine, FastPaths, Precision, mix};
pub use tokenizer::ChatTokenizer;
pub use weight_files::WeightFiles;
