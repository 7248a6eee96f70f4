//! Where a step's time goes, and the tokens that it generates.

use crate::{ranks::Ranks, support::stopwatch::Stopwatch};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seconds {
    sampling: f64,
    grading: f64,
    update: f64,
    pub exchange: f64,
    pub waiting: f64,
    pub total: f64,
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

    /// This rank's seconds and tokens since the last call.
    fn take(&self, ranks: &Ranks) -> (Seconds, usize) {
        let seconds = Seconds {
            sampling: self.sampling.take(),
            grading: self.grading.take(),
            update: self.update.take(),
            exchange: ranks.exchange.take(),
            waiting: ranks.waiting.take(),
            total: 0.0,
        };
        (seconds, self.tokens.swap(0, Relaxed))
    }

    pub fn start(&self, ranks: &Ranks) -> Instant {
        self.take(ranks);
        Instant::now()
    }

    /// What was measured since `start`: the seconds as means over the ranks, and the tokens by rank.
    pub fn finish(&self, ranks: &Ranks, started: Instant) -> Result<(Seconds, Vec<usize>)> {
        let (by_rank, tokens): (Vec<Seconds>, Vec<usize>) = ranks.gather(&self.take(ranks))?.into_iter().unzip();
        let mean = |part: fn(&Seconds) -> f64| by_rank.iter().map(part).sum::<f64>() / ranks.size as f64;
        let seconds = Seconds {
            sampling: mean(|rank| rank.sampling),
            grading: mean(|rank| rank.grading),
            update: mean(|rank| rank.update),
            exchange: mean(|rank| rank.exchange),
            waiting: mean(|rank| rank.waiting),
            total: started.elapsed().as_secs_f64(),
        };
        Ok((seconds, tokens))
    }
}
