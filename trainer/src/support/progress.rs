//! A progress bar on a terminal, and a line for each step anywhere else. Long steps also report their stage.

use super::{log_file, stage};
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle, WeakProgressBar};
use std::{
    fmt,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

/// Between two redraws of the stage below a bar.
const TICK: Duration = Duration::from_secs(1);
/// Between two lines about the stage in a log.
const TICKS_PER_LINE: u32 = 10;

static SILENT: AtomicBool = AtomicBool::new(false);
static NEWEST_BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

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

fn newest_bar() -> MutexGuard<'static, Option<WeakProgressBar>> {
    NEWEST_BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

fn visible_bar() -> Option<ProgressBar> {
    newest_bar().as_ref()?.upgrade().filter(|bar| !bar.is_hidden())
}

/// Runs `write`, which writes to standard error, with any bar out of its way.
pub(super) fn above_bar<T>(write: impl FnOnce() -> T) -> T {
    match visible_bar() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Starts the thread that shows the stage.
pub(super) fn watch_stages() {
    thread::spawn(|| {
        loop {
            for _ in 0..TICKS_PER_LINE {
                thread::sleep(TICK);
                visible_bar().inspect(ProgressBar::tick);
            }
            if let Some(line) = stage::describe_after(TICK * TICKS_PER_LINE) {
                note_unless_on_a_bar(&line);
            }
        }
    });
}

/// The log's file gets it either way.
fn note_unless_on_a_bar(line: &str) {
    if visible_bar().is_some() { log_file::write(line) } else { note(line) }
}

fn write_stage(_: &ProgressState, out: &mut dyn fmt::Write) {
    // The writer is a string, which cannot fail.
    let _ = out.write_str(&stage::describe_after(TICK).unwrap_or_default());
}

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(name: &str, done: usize, steps: usize) -> Self {
        let template = "{prefix} {bar:12} {pos}/{len} {wide_msg}\n{stage}";
        let style = ProgressStyle::with_template(template).expect("a fixed template").with_key("stage", write_stage);
        let bar = if SILENT.load(Relaxed) { ProgressBar::hidden() } else { ProgressBar::new(steps as u64) };
        let bar = bar.with_style(style).with_prefix(name.to_string()).with_position(done as u64);
        bar.reset_eta();
        *newest_bar() = Some(bar.downgrade());
        Self(bar.with_finish(ProgressFinish::Abandon))
    }

    pub fn step(&self, figures: &str) {
        self.advance(1, figures);
    }

    pub fn advance(&self, amount: usize, figures: &str) {
        let bar = &self.0;
        bar.inc(amount as u64);
        let message = format!("{figures}, {:#} left", HumanDuration(bar.eta()));
        let length = bar.length().unwrap_or_default();
        note_unless_on_a_bar(&format!("{} {}/{length}: {message}", bar.prefix(), bar.position()));
        bar.set_message(message);
    }
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}"))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
