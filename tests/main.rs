//! Drives the real programs, on a tiny random model.

mod ablations;
mod bad_input;
mod commands;
mod evaluation;
mod judge;
mod negotiation;
mod probe;
mod resume;
mod support;
mod sweep;
mod training;
