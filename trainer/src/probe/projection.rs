//! The time and the calls of a whole run, scaled up from a little of each of its parts.

use crate::{
    config::Config,
    rollout::{Rollout, heldout},
    selfplay::{replay::Trainees, state::State},
    support::keys::{Key, Phase},
    train::{metrics::ReplayMetrics, update::Trainee},
};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeMap, time::Instant};
use stretch_domains::Problems;

/// Held-out problems that are timed. What came of them is not looked at.
const TIMED_PROBLEMS: usize = 16;

pub struct Cost {
    seconds: f64,
    calls: BTreeMap<&'static str, u64>,
}

impl Cost {
    pub fn of<T>(rollout: &Rollout, work: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        let started = Instant::now();
        let calls_before = rollout.endpoints.calls();
        let outcome = work()?;
        let mut calls = rollout.endpoints.calls();
        for (name, count) in &mut calls {
            *count -= calls_before[name];
        }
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
    pub fn new(
        rollout: &Rollout,
        problems: &dyn Problems,
        mut state: State,
        warming_up: Cost,
        stepping: Cost,
    ) -> Result<Self> {
        let config = rollout.config;
        let steps_taken = state.progress.step;
        let tokens_per_step = (state.progress.generated_tokens as f64 / steps_taken as f64).max(1.0);
        let steps = length_of_run(config, tokens_per_step);
        let generated_tokens = (steps as f64 * tokens_per_step) as usize;
        let mut whole = Self { steps, generated_tokens, seconds: 0.0, calls: BTreeMap::new() };
        whole.add(warming_up, 1, 1);
        whole.add(stepping, steps_taken, steps);

        let timed_problems = config.eval.size.min(TIMED_PROBLEMS);
        let (evaluating, _) =
            Cost::of(rollout, || heldout::evaluate(rollout, problems, &state.policy, timed_problems, 0))?;
        whole.add(evaluating, timed_problems, evaluations(config) * config.eval.size);

        let trainee = Trainee::new(&mut state.policy, &mut state.optimisers.supervised);
        let key = Key::new(config.seed, Phase::Replay, 0);
        let replay = || state.progress.buffer.replay(config, rollout.ranks, Trainees::Shared(trainee), 0.0, key);
        let (replaying, held) = Cost::of(rollout, replay)?;
        whole.add(replaying, held.questions + held.answers, replayed_examples(config, &held, steps_taken, steps));
        Ok(whole)
    }

    /// `cost` is that of `measured` units of work, and the run has `planned` of them.
    fn add(&mut self, cost: Cost, measured: usize, planned: usize) {
        let scale = planned as f64 / measured.max(1) as f64;
        self.seconds += scale * cost.seconds;
        for (name, count) in cost.calls {
            *self.calls.entry(name).or_default() += (scale * count as f64).round() as u64;
        }
    }
}

/// In steps.
fn length_of_run(config: &Config, tokens_per_step: f64) -> usize {
    let by_budget = (config.budget_tokens as f64 / tokens_per_step).ceil() as usize;
    [config.steps, by_budget].into_iter().filter(|limit| *limit > 0).min().unwrap_or_default()
}

fn evaluations(config: &Config) -> usize {
    let before_self_play = if config.warmup.steps > 0 { 2 } else { 1 };
    before_self_play + config.eval.during + 1
}

/// The buffer fills at the rate seen so far. Where a pass fell within the probe's steps, their cost covers replay.
fn replayed_examples(config: &Config, held: &ReplayMetrics, steps_taken: usize, steps: usize) -> usize {
    let every = config.replay.every;
    if steps_taken >= every {
        return 0;
    }
    let held_at = |step: usize, held_now: usize| (held_now * step / steps_taken).min(config.replay.capacity);
    let steps_with_a_pass = (1..=steps / every).map(|pass| pass * every);
    steps_with_a_pass.map(|step| held_at(step, held.questions) + held_at(step, held.answers)).sum()
}
