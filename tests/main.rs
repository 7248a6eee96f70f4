//! Drives the real programs, on a tiny random model.

mod bad_input;
mod commands;
mod evaluation;
mod judge;
mod negotiation;
mod resume;
mod support;
mod training;
