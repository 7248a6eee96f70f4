//! STRETCH self-play training. The product is its two programs; [`main`] is the whole Rust API.

// From the top down: a folder imports only from those below it. tests/layers.rs reads this order, and holds it.
mod cli;

mod sweep;

mod duel;

mod run;

mod report;

mod probe;

mod export;

mod task;

mod monitor;

mod store;

mod evaluation;

mod selfplay;

mod train;

mod rollout;

mod ranks;

mod config;

mod support;

use std::{ffi::OsString, process::ExitCode};

/// Runs `stretch` with these arguments, which do not include the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    support::allocator::keep_freed_pages();
    support::output::start_log();
    support::exit::report(cli::run(arguments))
}
