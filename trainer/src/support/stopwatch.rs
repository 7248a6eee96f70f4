//! Time spent on one kind of work, summed over its calls.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

thread_local! {
    /// By all stopwatches on this thread.
    static TIMED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Default)]
pub struct Stopwatch {
    nanoseconds: AtomicU64,
}

impl Stopwatch {
    /// Leaves out what other stopwatches time within `work`.
    pub fn time<R>(&self, work: impl FnOnce() -> R) -> R {
        let timed_before = TIMED.get();
        let start = Instant::now();
        let result = work();
        let elapsed = start.elapsed();
        let timed_within = TIMED.get() - timed_before;
        TIMED.set(timed_before + elapsed);
        let own = elapsed.saturating_sub(timed_within);
        self.nanoseconds.fetch_add(own.as_nanos() as u64, Relaxed);
        result
    }

    /// Counts a part of the work that this one is timing for `other` instead.
    pub fn pass_on(&self, part: Duration, other: &Self) {
        self.nanoseconds.fetch_sub(part.as_nanos() as u64, Relaxed);
        other.nanoseconds.fetch_add(part.as_nanos() as u64, Relaxed);
    }

    /// The seconds since the last call.
    pub fn take(&self) -> f64 {
        self.nanoseconds.swap(0, Relaxed) as f64 / 1e9
    }
}
