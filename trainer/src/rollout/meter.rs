//! Where a step's time goes, and the tokens that it generates.

use crate::{ranks::Ranks, support::stopwatch::Stopwatch};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    mem,
    ops::AddAssign,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};
use stretch_model::{ByRequest, Effort, Listener, Policy, Request, Sampling, Trace};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seconds {
    pub sampling: f64,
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
    effort: Mutex<Effort>,
    kernels: Mutex<Kernels>,
}

/// The seconds in each kernel, by its name. Both are empty unless the engine is profiled.
#[derive(Clone, Default, Serialize)]
pub struct Kernels {
    pub generate: BTreeMap<&'static str, f64>,
    pub update: BTreeMap<&'static str, f64>,
}

pub fn add_seconds(total: &mut BTreeMap<&'static str, f64>, more: BTreeMap<&'static str, f64>) {
    for (kernel, seconds) in more {
        *total.entry(kernel).or_default() += seconds;
    }
}

#[derive(Default)]
pub struct Measured {
    /// Means over the ranks.
    pub seconds: Seconds,
    pub tokens_by_rank: Vec<usize>,
    /// Of all ranks together.
    pub effort: Effort,
}

impl Seconds {
    pub fn add_scaled(&mut self, more: &Self, factor: f64) {
        self.sampling += factor * more.sampling;
        self.grading += factor * more.grading;
        self.update += factor * more.update;
        self.exchange += factor * more.exchange;
        self.waiting += factor * more.waiting;
        self.total += factor * more.total;
    }
}

impl Measured {
    /// One of so many equal parts. Their counts add up to the whole.
    pub fn part(&self, index: usize, parts: usize) -> Self {
        let of_count = |count: usize| count / parts + usize::from(index < count % parts);
        let tokens_by_rank: Vec<usize> = self.tokens_by_rank.iter().copied().map(of_count).collect();
        let effort = Effort {
            passes: of_count(self.effort.passes),
            decode_steps: of_count(self.effort.decode_steps),
            decode_seconds: self.effort.decode_seconds / parts as f64,
            drawn_tokens: tokens_by_rank.iter().sum(),
            read_tokens: of_count(self.effort.read_tokens),
        };
        let mut seconds = Seconds::default();
        seconds.add_scaled(&self.seconds, 1.0 / parts as f64);
        Self { seconds, tokens_by_rank, effort }
    }
}

impl AddAssign for Measured {
    fn add_assign(&mut self, more: Self) {
        self.seconds.add_scaled(&more.seconds, 1.0);
        self.effort += more.effort;
        self.tokens_by_rank.resize(more.tokens_by_rank.len(), 0);
        self.tokens_by_rank.iter_mut().zip(more.tokens_by_rank).for_each(|(tokens, more)| *tokens += more);
    }
}

impl Meter {
    fn effort(&self) -> MutexGuard<'_, Effort> {
        self.effort.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It holds all that ran until the end of the last sampling.
    pub fn kernels(&self) -> MutexGuard<'_, Kernels> {
        self.kernels.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `Policy::stream`, timed and counted.
    pub fn stream(
        &self,
        policy: &Policy,
        requests: &[Request],
        sampling: &Sampling,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let engine = policy.base().engine();
        add_seconds(&mut self.kernels().update, engine.take_profile());
        let effort = self.sampling.time(|| policy.stream(requests, sampling, listener))?;
        add_seconds(&mut self.kernels().generate, engine.take_profile());
        *self.effort() += effort;
        Ok(())
    }

    pub fn sample(&self, policy: &Policy, requests: &[Request], sampling: &Sampling) -> Result<Vec<Vec<Trace>>> {
        let mut all = vec![Vec::new(); requests.len()];
        self.stream(policy, requests, sampling, &mut ByRequest::new(requests, |index, traces| all[index] = traces))?;
        Ok(all)
    }

    /// This rank's, since the last call.
    fn take(&self, ranks: &Ranks) -> (Seconds, Effort) {
        let seconds = Seconds {
            sampling: self.sampling.take(),
            grading: self.grading.take(),
            update: self.update.take(),
            exchange: ranks.exchange.take(),
            waiting: ranks.waiting.take(),
            total: 0.0,
        };
        (seconds, mem::take(&mut self.effort()))
    }

    /// Adds what `work` takes to `total`. Every rank must call it.
    pub fn measure<T>(&self, ranks: &Ranks, total: &mut Measured, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.take(ranks);
        let started = Instant::now();
        let outcome = work()?;
        *total += self.since(ranks, started)?;
        Ok(outcome)
    }

    fn since(&self, ranks: &Ranks, started: Instant) -> Result<Measured> {
        let (by_rank, efforts): (Vec<Seconds>, Vec<Effort>) = ranks.gather(&self.take(ranks))?.into_iter().unzip();
        let mean = |part: fn(&Seconds) -> f64| by_rank.iter().map(part).sum::<f64>() / ranks.size as f64;
        let seconds = Seconds {
            sampling: mean(|rank| rank.sampling),
            grading: mean(|rank| rank.grading),
            update: mean(|rank| rank.update),
            exchange: mean(|rank| rank.exchange),
            waiting: mean(|rank| rank.waiting),
            total: started.elapsed().as_secs_f64(),
        };
        let mut effort = Effort::default();
        efforts.iter().for_each(|of_rank| effort += *of_rank);
        Ok(Measured { seconds, tokens_by_rank: efforts.iter().map(|of_rank| of_rank.drawn_tokens).collect(), effort })
    }
}
