//! Tokens and tensors: one decoder for every family of models, with a LoRA adapter. It knows nothing of rewards.
//! Internal: no stability is promised.

mod activations;
mod activity;
mod adapter;
mod architecture;
mod base;
mod batch;
mod config;
mod context;
mod decoder;
mod example;
mod family;
#[cfg(test)]
mod family_tests;
#[cfg(test)]
mod fast_path_tests;
mod fingerprint;
mod hub;
mod kept;
mod layer;
mod loss;
mod memory;
mod merge;
mod mixer;
mod objective;
mod optimiser;
mod peft;
mod policy;
mod ready_adapter;
mod rescore;
mod safetensors_header;
mod sampler;
#[cfg(test)]
mod sampler_gap_tests;
mod source;
mod stored;
mod template;
mod tensor_names;
#[cfg(test)]
mod tests;
mod tokenizer;
mod tools;
mod trace;
mod tree;
mod weight_files;

pub use activity::{ACTIVITY, WorkDone};
pub use adapter::{Adapter, LoraShape};
pub use architecture::Architecture;
pub use base::Base;
pub use example::{Continuation, Count, Example, Sampled};
pub use fingerprint::fingerprint;
pub use hub::Unreachable;
pub use loss::Gradient;
pub use memory::{Hardware, Limits, Plan, Workload};
pub use merge::save_merged;
pub use objective::{Dropout, Loss};
pub use optimiser::{Optimiser, Step, StepSize};
pub use peft::PeftAdapter;
pub use policy::Policy;
pub use sampler::{ByRequest, Effort, Listener, NextTurn, Place, Request, Retain, Sampling};
pub use source::Source;
#[cfg(feature = "cuda")]
pub use stretch_kernels::Nccl;
pub use stretch_kernels::{
    Activation, Counter, Counts, Cut, Engine, FastPath, FastPaths, Finding, Heads, Precision, Widths, mix,
};
pub use template::{Clock, TemplateOptions};
pub use tokenizer::{Chat, ChatTokenizer};
pub use trace::Trace;
pub use weight_files::WeightFiles;
