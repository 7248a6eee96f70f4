//! Where a step's time goes, and the tokens that it generates.

use crate::{ranks::Ranks, support::stopwatch::Stopwatch};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    mem,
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

pub struct Measured {
    /// Means over the ranks.
    pub seconds: Seconds,
    pub tokens_by_rank: Vec<usize>,
    /// Of all ranks together.
    pub effort: Effort,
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

    pub fn start(&self, ranks: &Ranks) -> Instant {
        self.take(ranks);
        Instant::now()
    }

    /// What was measured since `start`.
    pub fn finish(&self, ranks: &Ranks, started: Instant) -> Result<Measured> {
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
