//! Exit statuses: 0 done, 2 bad usage or input, 130 interrupted after saving, 1 anything else.

use anyhow::{Error, Result, bail};
use std::{
    fmt,
    io::Read,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering},
};

const INTERRUPTED_STATUS: u8 = 130;
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// Apart from `INTERRUPTED`: a terminal's Ctrl-C reaches a sweep and its runs, and must not count twice.
static TOLD_TO_STOP: AtomicBool = AtomicBool::new(false);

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

/// For a sweep's run: a byte on standard input counts as Ctrl-C, and its end means that the sweep has died.
pub fn obey_leash() {
    std::thread::spawn(|| {
        while std::io::stdin().read_exact(&mut [0]).is_ok() {
            TOLD_TO_STOP.store(true, Ordering::Relaxed);
        }
        std::process::exit(1);
    });
}

pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) || TOLD_TO_STOP.load(Ordering::Relaxed) {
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
