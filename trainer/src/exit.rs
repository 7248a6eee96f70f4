//! Exit statuses: 0 done, 2 bad usage or input, 130 interrupted after saving, 1 anything else.

use anyhow::{Error, Result, bail};
use std::{
    fmt,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
};

const INTERRUPTED_STATUS: u8 = 130;
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(Debug)]
struct BadInput(Error);

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for BadInput {}

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "interrupted")
    }
}

/// Runs `check`, and counts its failure as the fault of the user's input, unless the network failed.
pub fn checking_input<T>(check: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_network =
        |error: &Error| error.is::<stretch_model::Unreachable>() || error.is::<stretch_domains::data::DownloadFailed>();
    check().map_err(|error| if is_network(&error) { error } else { BadInput(error).into() })
}

/// From now on a first Ctrl-C is only noted, for `check_interrupt` to find. A second ends the program.
pub fn defer_interrupts() {
    // This fails only where a handler is already set.
    let _ = ctrlc::set_handler(|| {
        if INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(INTERRUPTED_STATUS.into());
        }
        eprintln!(
            "\nStopping after this step. Press Ctrl-C again to stop now and lose the steps since the last checkpoint."
        );
    });
}

pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) {
        bail!(Interrupted);
    }
    Ok(())
}

pub fn report(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.is::<Interrupted>() {
        eprintln!("{error:#}");
        return INTERRUPTED_STATUS.into();
    }
    eprintln!("error: {error:#}");
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}
