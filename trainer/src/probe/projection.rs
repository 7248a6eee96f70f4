//! The time and the calls of a whole run, scaled up from a little of each of its parts.

use crate::{
    heldout,
    keys::{Key, Phase},
    rollout::Rollout,
    state::State,
};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeMap, time::Instant};
use stretch_domains::Domain;

/// Held-out problems that are timed. What came of them is not looked at.
const TIMED_PROBLEMS: usize = 16;

pub struct Cost {
    seconds: f64,
    calls: BTreeMap<&'static str, u64>,
}

impl Cost {
    pub fn of<D, T>(rollout: &Rollout<D>, work: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        let (started, before, outcome) = (Instant::now(), rollout.endpoints.calls(), work()?);
        let calls = rollout.endpoints.calls().into_iter().map(|(name, count)| (name, count - before[name])).collect();
        Ok((Self { seconds: started.elapsed().as_secs_f64(), calls }, outcome))
    }
}

#[derive(Serialize)]
pub struct Projection {
    pub steps: usize,
    pub generated_tokens: usize,
    pub seconds: f64,
    /// By endpoint.
    pub calls: BTreeMap<&'static str, u64>,
}

impl Projection {
    /// `state` is as the probe's steps, which cost `stepping`, left it.
    pub fn new<D: Domain>(rollout: &Rollout<D>, mut state: State, before: Cost, stepping: Cost) -> Result<Self> {
        let (config, taken) = (rollout.config, state.progress.step);
        let step_tokens = (state.progress.generated_tokens as f64 / taken as f64).max(1.0);
        let limits = [config.steps, (config.budget_tokens as f64 / step_tokens).ceil() as usize];
        let steps = limits.into_iter().filter(|limit| *limit > 0).min().unwrap_or_default();

        let timed = config.eval.size.min(TIMED_PROBLEMS);
        let (evaluating, _) = Cost::of(rollout, || heldout::evaluate(rollout, &state.policy, timed))?;
        let evaluations = 2 + usize::from(config.warmup.steps > 0) + config.eval.during;

        let (buffer, learner) = (&state.progress.buffer, (&mut state.policy, &mut state.optimisers.supervised));
        let (replaying, held) = Cost::of(rollout, || {
            buffer.replay(rollout.ranks, learner, None, config, 0.0, Key::new(config.seed, Phase::Replay, 0))
        })?;
        // The buffer fills at the rate seen so far. Passes that fell within the probe's steps are in their cost.
        let held_after = |step: usize| {
            [held.questions, held.answers].map(|count| (count * step / taken).min(config.replay.capacity))
        };
        let passes = if taken < config.replay.every { steps / config.replay.every } else { 0 };
        let replayed: usize = (1..=passes).flat_map(|pass| held_after(pass * config.replay.every)).sum();

        let parts = [
            (before, 1, 1),
            (stepping, steps, taken),
            (evaluating, evaluations * config.eval.size, timed),
            (replaying, replayed, held.questions + held.answers),
        ];
        let (mut seconds, mut calls) = (0.0, BTreeMap::new());
        for (cost, whole, measured) in parts {
            let scale = whole as f64 / measured.max(1) as f64;
            seconds += scale * cost.seconds;
            cost.calls
                .into_iter()
                .for_each(|(name, count)| *calls.entry(name).or_default() += (scale * count as f64).round() as u64);
        }
        Ok(Self { steps, generated_tokens: (steps as f64 * step_tokens) as usize, seconds, calls })
    }
}
