//! What asks the whole process to stop: signals, the sweep that started it, and a closed log.

use super::{
    progress::note,
    stop::{Interrupted, Stop},
};
use anyhow::Result;
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGUSR1},
    iterator::Signals,
};
use std::{io::Read, process, sync::LazyLock, thread};

pub static PROCESS_STOP: LazyLock<Stop> = LazyLock::new(Stop::default);

/// From now on Ctrl-C, SIGTERM and SIGUSR1 only ask for a stop. A second Ctrl-C ends the program.
pub fn defer_interrupts() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1])?;
    thread::spawn(move || {
        // Only signals count: a terminal's Ctrl-C reaches a run, and so does the request of its sweep.
        for (earlier_signals, signal) in signals.forever().enumerate() {
            if earlier_signals == 0 {
                PROCESS_STOP.ask();
                note(
                    "\nStopping after this step. Press Ctrl-C to stop now and lose the steps since the last checkpoint.",
                );
            } else if signal == SIGINT {
                note("Stopped. The same command, or --resume for a run, goes on from what was saved.");
                process::exit(Interrupted::EXIT_STATUS.into());
            }
        }
    });
    Ok(())
}

/// For a sweep's run: a byte on standard input counts as Ctrl-C, and its end means that the sweep has died.
pub fn obey_leash() {
    thread::spawn(|| {
        while std::io::stdin().read_exact(&mut [0]).is_ok() {
            PROCESS_STOP.ask();
        }
        process::exit(1);
    });
}

pub fn check_interrupt() -> Result<()> {
    PROCESS_STOP.check()
}
