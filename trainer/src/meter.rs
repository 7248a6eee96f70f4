//! Where a step's time goes, and the tokens that it generates.

use crate::ranks::Ranks;
use anyhow::Result;
use serde::Serialize;
use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

/// Each is the mean over the ranks.
#[derive(Serialize)]
pub struct Seconds {
    sampling: f64,
    grading: f64,
    update: f64,
    pub exchange: f64,
    pub waiting: f64,
    pub total: f64,
}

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
        let (before, start, result) = (TIMED.get(), Instant::now(), work());
        let elapsed = start.elapsed();
        let within = TIMED.replace(before + elapsed) - before;
        self.nanoseconds.fetch_add(elapsed.saturating_sub(within).as_nanos() as u64, Relaxed);
        result
    }

    fn take(&self) -> f64 {
        self.nanoseconds.swap(0, Relaxed) as f64 / 1e9
    }
}

#[derive(Default)]
pub struct Meter {
    pub sampling: Stopwatch,
    pub grading: Stopwatch,
    pub update: Stopwatch,
    tokens: AtomicUsize,
}

impl Meter {
    pub fn count(&self, tokens: usize) {
        self.tokens.fetch_add(tokens, Relaxed);
    }

    fn take_own(&self, ranks: &Ranks) -> ([f64; 5], usize) {
        let parts = [&self.sampling, &self.grading, &self.update, &ranks.exchange, &ranks.waiting];
        (parts.map(Stopwatch::take), self.tokens.swap(0, Relaxed))
    }

    pub fn start(&self, ranks: &Ranks) -> Instant {
        self.take_own(ranks);
        Instant::now()
    }

    /// What was measured since `start`, with the tokens by rank.
    pub fn finish(&self, ranks: &Ranks, started: Instant) -> Result<(Seconds, Vec<usize>)> {
        let (parts, tokens): (Vec<_>, Vec<_>) = ranks.gather(&self.take_own(ranks))?.into_iter().unzip();
        let [sampling, grading, update, exchange, waiting] =
            std::array::from_fn(|part| parts.iter().map(|parts| parts[part]).sum::<f64>() / ranks.size as f64);
        Ok((Seconds { sampling, grading, update, exchange, waiting, total: started.elapsed().as_secs_f64() }, tokens))
    }
}
