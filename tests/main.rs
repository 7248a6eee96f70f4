//! Drives the real programs, on a tiny random model.

mod ablations;
mod bad_input;
mod commands;
mod evaluation;
mod judge;
#[cfg(feature = "mpi")]
mod mpi;
mod negotiation;
mod probe;
mod ranks;
mod resume;
mod support;
mod sweep;
mod training;
