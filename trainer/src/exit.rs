//! Exit statuses: 0 done, 2 bad usage or input, 130 interrupted after saving, 1 anything else.

use anyhow::{Error, Result, bail};
use serde::{Deserialize, Serialize};
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGUSR1},
    iterator::Signals,
};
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

/// An error as ranks pass it to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    status: u8,
    message: String,
    printed: bool,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.message)
    }
}

impl Failure {
    pub fn of(error: &Error) -> Self {
        let status = match error.downcast_ref::<Self>() {
            Some(failure) => failure.status,
            None if error.is::<Interrupted>() => INTERRUPTED_STATUS,
            None if error.is::<BadInput>() => 2,
            None => 1,
        };
        Self { status, message: format!("{error:#}"), printed: Self::was_printed(error) }
    }

    pub fn on_rank(self, rank: usize) -> Self {
        if rank == 0 { self } else { Self { message: format!("on rank {rank}: {}", self.message), ..self } }
    }

    pub fn print(&self) {
        if !self.printed {
            log::info!("{}{self}", if self.status == INTERRUPTED_STATUS { "" } else { "error: " });
        }
    }

    pub fn printed(&self) -> Self {
        Self { printed: true, ..self.clone() }
    }

    pub fn was_printed(error: &Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|failure| failure.printed)
    }
}

/// Runs `check`, and counts its failure as the fault of the user's input, unless the network or another rank failed.
pub fn checking_input<T>(check: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_elsewhere = |error: &Error| {
        error.is::<stretch_model::Unreachable>()
            || error.is::<stretch_domains::data::DownloadFailed>()
            || error.is::<Failure>()
    };
    check().map_err(|error| if is_elsewhere(&error) { error } else { BadInput(error).into() })
}

/// From now on Ctrl-C, SIGTERM and SIGUSR1 are only noted, for `check_interrupt` to find. A second Ctrl-C ends the program.
pub fn defer_interrupts() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1])?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            match INTERRUPTED.swap(true, Ordering::Relaxed) {
                true if signal == SIGINT => {
                    crate::progress::note(
                        "Stopped. The same command, or --resume for a run, goes on from what was saved.",
                    );
                    std::process::exit(INTERRUPTED_STATUS.into())
                }
                true => {}
                false => crate::progress::note(
                    "\nStopping after this step. Press Ctrl-C to stop now and lose the steps since the last checkpoint.",
                ),
            }
        }
    });
    Ok(())
}

pub fn ask_to_stop() {
    TOLD_TO_STOP.store(true, Ordering::Relaxed);
}

/// For a sweep's run: a byte on standard input counts as Ctrl-C, and its end means that the sweep has died.
pub fn obey_leash() {
    std::thread::spawn(|| {
        while std::io::stdin().read_exact(&mut [0]).is_ok() {
            ask_to_stop();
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
    let Some(error) = outcome.err().filter(|error| !crate::output::reader_left(error)) else {
        return ExitCode::SUCCESS;
    };
    let failure = Failure::of(&error);
    failure.print();
    failure.status.into()
}
