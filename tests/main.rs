//! Drives the real programs, on a tiny random model.

mod ablations;
mod bad_input;
mod commands;
mod custom;
mod duel;
mod evaluation;
mod faults;
mod fetch;
mod judge;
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
mod stored;
mod support;
mod sweep;
mod training;
mod written;
