//! STRETCH self-play training. The product is its two programs; [`main`] is the whole Rust API.

mod attempts;
mod checkpoint;
mod cli;
mod config;
mod device;
mod evaluation;
mod exit;
mod files;
mod group;
mod heldout;
mod keys;
mod local_chat;
mod metrics;
mod overlap;
mod progress;
mod replay;
mod rollout;
mod run;
mod run_folder;
mod schedule;
mod state;
mod stretch;
mod task;
mod transcript;
mod turn;
mod update;
mod warmup;

use std::{ffi::OsString, process::ExitCode};

/// Runs `stretch` with these arguments, which do not include the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    exit::report(cli::run(arguments))
}
