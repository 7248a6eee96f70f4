//! Drives the real programs, on a tiny random model.

mod ablations;
mod bad_input;
mod commands;
mod duel;
mod evaluation;
mod judge;
mod math;
#[cfg(feature = "mpi")]
mod mpi;
mod negotiation;
mod probe;
mod rank;
mod ranks;
mod resume;
mod support;
mod sweep;
mod training;
