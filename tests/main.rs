//! Drives the real programs, on a tiny random model.

mod bad_input;
mod commands;
mod resume;
mod support;
mod training;
