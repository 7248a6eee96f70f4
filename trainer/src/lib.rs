//! STRETCH self-play training. The product is its two programs; [`main`] is the whole Rust API.

mod alarms;
mod attempts;
mod checkpoint;
mod cli;
mod config;
mod device;
mod domain_file;
mod duel;
mod endpoints;
mod evaluation;
mod exit;
mod files;
mod group;
mod heldout;
mod job;
mod keys;
mod local_chat;
mod local_model;
mod meter;
mod metrics;
mod model_card;
mod monitor;
mod output;
mod overlap;
mod play;
mod probe;
mod progress;
mod proposals;
mod ranks;
mod replay;
mod report;
mod reward;
mod rollout;
mod run;
mod run_folder;
mod schedule;
mod state;
mod stretch;
mod sweep;
mod tally;
mod task;
mod tensorboard;
mod transcript;
mod turn;
mod update;
mod warmup;

use std::{ffi::OsString, process::ExitCode};

/// Runs `stretch` with these arguments, which do not include the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    output::start_log();
    exit::report(cli::run(arguments))
}
