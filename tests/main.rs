//! Drives the real programs, on a tiny random model.

mod ablations;
mod bad_input;
mod base_models;
mod blame;
mod commands;
mod curriculum;
mod custom;
mod data_sets;
mod duel;
mod episodes;
mod evaluation;
mod faults;
mod fetch;
mod grpo;
mod judge;
mod kept;
mod layers;
mod lost_work;
mod math;
mod models;
#[cfg(feature = "mpi")]
mod mpi;
mod negotiation;
mod passes;
mod probe;
mod rank;
mod ranks;
mod resume;
mod rewards;
mod stages;
mod stored;
mod support;
mod sweep;
mod training;
mod users_files;
mod written;
