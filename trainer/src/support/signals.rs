//! What asks the whole process to stop: signals, the sweep that started it, and a closed log.

use super::{
    progress::note,
    stop::{GRACE, Interrupted, Stop},
};
use anyhow::Result;
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGUSR1},
    iterator::Signals,
    // The usual exit would unload CUDA's libraries while another thread is within them.
    low_level::exit,
};
use std::{
    io::Read,
    sync::{LazyLock, Once},
    thread,
};

const URGENT: u8 = b'!';

pub static PROCESS_STOP: LazyLock<Stop> = LazyLock::new(Stop::default);
static HURRY: Once = Once::new();

/// Unless the work has stopped within the grace, its rescue runs and the process ends.
fn hurry() {
    let rescue_and_exit = || loop {
        thread::sleep(GRACE);
        let Some(rescue) = PROCESS_STOP.rescue() else { continue };
        let (status, message) = match rescue() {
            Ok(message) => (Interrupted::EXIT_STATUS.into(), message),
            Err(error) => (1, format!("error: {error:#}")),
        };
        note(&message);
        exit(status);
    };
    HURRY.call_once(|| drop(thread::spawn(rescue_and_exit)));
}

/// From now on Ctrl-C, SIGTERM and SIGUSR1 only ask for a stop. A second Ctrl-C ends the program.
pub fn defer_interrupts() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1])?;
    thread::spawn(move || {
        // Only signals count: a terminal's Ctrl-C reaches a run, and so does the request of its sweep.
        for (earlier_signals, signal) in signals.forever().enumerate() {
            if signal == SIGTERM {
                hurry();
                PROCESS_STOP.ask();
                note("\nStopping.");
            } else if earlier_signals == 0 {
                PROCESS_STOP.ask();
                note(
                    "\nStopping after this step. Press Ctrl-C to stop now and lose the steps since the last checkpoint.",
                );
            } else if signal == SIGINT {
                note("Stopped. The same command, or --resume for a run, goes on from what was saved.");
                exit(Interrupted::EXIT_STATUS.into());
            }
        }
    });
    Ok(())
}

/// The byte by which a sweep passes its own stop on to its runs.
pub fn tug() -> u8 {
    if HURRY.is_completed() { URGENT } else { b'\n' }
}

/// For a sweep's run: a byte on standard input counts as a signal, and its end means that the sweep has died.
pub fn obey_leash() {
    thread::spawn(|| {
        let mut tug = [0];
        while std::io::stdin().read_exact(&mut tug).is_ok() {
            PROCESS_STOP.ask();
            if tug == [URGENT] {
                hurry();
            }
        }
        exit(1);
    });
}

pub fn check_interrupt() -> Result<()> {
    PROCESS_STOP.check()
}
