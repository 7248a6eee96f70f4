//! Tokens and tensors: one decoder for every family of models, with a LoRA adapter. It knows nothing of rewards.
//! Internal: no stability is promised.

mod adapter;
mod architecture;
mod base;
mod batch;
mod decoder;
mod family;
mod fingerprint;
mod hub;
mod kept;
mod loss;
mod memory;
mod merge;
mod objective;
mod optimiser;
mod peft;
mod policy;
mod rope;
mod sampler;
mod scheduler;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod tokenizer;
mod weight_files;

pub use adapter::{Adapter, LoraShape};
pub use architecture::Architecture;
pub use base::Base;
pub use fingerprint::fingerprint;
pub use hub::Unreachable;
pub use loss::{Continuation, Count, Example, Gradient};
pub use memory::{Hardware, Limits, Plan, Workload};
pub use merge::save_merged;
pub use objective::Loss;
pub use optimiser::{Optimiser, Step, StepSize};
pub use peft::PeftAdapter;
pub use policy::Policy;
pub use sampler::{Request, Sampling, Trace};
pub use source::Source;
#[cfg(feature = "cuda")]
pub use stretch_kernels::Nccl;
pub use stretch_kernels::{Dropout, Engine, FastPaths, Precision, mix};
pub use template::{Clock, TemplateOptions};
pub use tokenizer::ChatTokenizer;
pub use weight_files::WeightFiles;
