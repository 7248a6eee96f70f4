//! Signs of life within a step or an evaluation: what is under way, and its rows and tokens so far.
//!
//! A thread of its own reports them, so they also come while a grader or an endpoint is slow.

use super::log_file;
use indicatif::{FormattedDuration, HumanCount};
use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};
use stretch_model::{ACTIVITY, WorkDone};

/// From the outermost to the innermost.
static UNDER_WAY: Mutex<Vec<Started>> = Mutex::new(Vec::new());

struct Started {
    name: String,
    time: Instant,
    work: WorkDone,
}

fn under_way() -> MutexGuard<'static, Vec<Started>> {
    UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It lasts until it is dropped. One that begins within another is named after both.
#[must_use]
pub struct Stage(());

impl Stage {
    pub fn begin(name: impl Into<String>) -> Self {
        under_way().push(Started { name: name.into(), time: Instant::now(), work: ACTIVITY.so_far() });
        Self(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let mut stages = under_way();
        let did_work = stages.last().is_some_and(|stage| stage.work != ACTIVITY.so_far());
        if did_work && let Some(line) = line_of(&stages) {
            log_file::write(&format!("{line}, ended"));
        }
        stages.pop();
    }
}

fn figures(work: WorkDone) -> Vec<String> {
    let count = |number: usize| HumanCount(number as u64);
    let mut figures = Vec::new();
    if work.asked_rows > 0 {
        figures.push(format!("{} of {} rows", count(work.finished_rows), count(work.asked_rows)));
        figures.push(format!("{} tokens written", count(work.drawn_tokens)));
    }
    if work.read_tokens > 0 {
        figures.push(format!("{} tokens read", count(work.read_tokens)));
    }
    if work.tokens_to_train > 0 {
        figures.push(format!("{} of {} tokens trained", count(work.trained_tokens), count(work.tokens_to_train)));
    }
    figures
}

fn line_of(stages: &[Started]) -> Option<String> {
    let innermost = stages.last()?;
    let names: Vec<&str> = stages.iter().map(|stage| stage.name.as_str()).collect();
    let mut figures = figures(ACTIVITY.so_far().since(innermost.work));
    figures.push(FormattedDuration(innermost.time.elapsed()).to_string());
    Some(format!("{}: {}", names.join(", "), figures.join(", ")))
}

/// `None` unless something has been under way for that long.
pub(super) fn describe_after(delay: Duration) -> Option<String> {
    let stages = under_way();
    if stages.first()?.time.elapsed() < delay { None } else { line_of(&stages) }
}
