//! A progress bar on a terminal, and a line for each step anywhere else.

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static SILENT: AtomicBool = AtomicBool::new(false);

/// For all ranks but the first.
pub fn silence() {
    SILENT.store(true, Relaxed);
}

/// A line of the log that every rank would write alike.
pub fn note(line: &str) {
    if !SILENT.load(Relaxed) {
        log::info!("{line}");
    }
}

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(name: &str, done: usize, steps: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:12} {pos}/{len} {wide_msg}").expect("a fixed template");
        let bar = if SILENT.load(Relaxed) { ProgressBar::hidden() } else { ProgressBar::new(steps as u64) };
        let bar = bar.with_style(style).with_prefix(name.to_string()).with_position(done as u64);
        bar.reset_eta();
        Self(bar.with_finish(ProgressFinish::Abandon))
    }

    pub fn step(&self, figures: &str) {
        self.advance(1, figures);
    }

    /// Above the bar.
    pub fn log(&self, lines: Vec<String>) {
        for line in lines {
            self.0.suspend(|| note(&line));
        }
    }

    pub fn advance(&self, amount: usize, figures: &str) {
        let bar = &self.0;
        bar.inc(amount as u64);
        let message = format!("{figures}, {:#} left", HumanDuration(bar.eta()));
        if bar.is_hidden() {
            note(&format!("{} {}/{}: {message}", bar.prefix(), bar.position(), bar.length().unwrap_or_default()));
        }
        bar.set_message(message);
    }
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}"))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
