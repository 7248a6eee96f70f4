//! What each step gets: its contexts and its learning rate.

use crate::{
    config::{Config, Schedule},
    keys::{Key, Phase},
};

/// The share of the full rate at `step`, counted from 1. Neither the first step nor the last gets 0.
pub fn rate_share(schedule: Schedule, ramp: f64, step: usize, steps: usize) -> f64 {
    let ramp_steps = (ramp * steps as f64).ceil();
    let past_ramp = step as f64 - ramp_steps;
    match schedule {
        _ if past_ramp <= 0.0 => step as f64 / ramp_steps,
        Schedule::Constant => 1.0,
        Schedule::Cosine => 0.5 + 0.5 * (std::f64::consts::PI * (past_ramp - 1.0) / (steps as f64 - ramp_steps)).cos(),
    }
}

/// Under a budget, the schedule has a step for each hundredth of it.
const BUDGET_PARTS: usize = 100;

impl Config {
    /// How many of `parts` equal parts of the run are done after these steps and generated tokens.
    pub fn parts_done(&self, parts: usize, steps: usize, tokens: usize) -> usize {
        let of = |done: usize, all: usize| (done * parts).checked_div(all).unwrap_or(0);
        of(steps, self.steps).max(of(tokens, self.budget_tokens)).min(parts)
    }

    pub fn is_over(&self, steps: usize, tokens: usize) -> bool {
        self.parts_done(1, steps, tokens) == 1
    }

    /// The Learner's rate in the step that follows these steps and generated tokens.
    pub fn rate_after(&self, steps: usize, tokens: usize) -> f64 {
        let parts = if self.budget_tokens > 0 { BUDGET_PARTS } else { self.steps };
        self.optim.lr
            * rate_share(self.optim.schedule, self.optim.ramp, self.parts_done(parts, steps, tokens) + 1, parts)
    }
}

pub fn steps_per_epoch(config: &Config, epoch_size: usize) -> usize {
    epoch_size.div_ceil(config.stretch.contexts_per_step)
}

/// The indices of a step's contexts. Each epoch takes every context once, in an order of its own.
pub fn context_indices(config: &Config, epoch_size: usize, step: usize) -> Vec<usize> {
    let (steps, per_step) = (steps_per_epoch(config, epoch_size), config.stretch.contexts_per_step);
    let mut order: Vec<usize> = (0..epoch_size).collect();
    Key::new(config.seed, Phase::Order, (step - 1) / steps).shuffle(&mut order);
    order.into_iter().skip((step - 1) % steps * per_step).take(per_step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_rises_then_falls_and_is_never_zero() {
        let shares: Vec<f64> = (1..=100).map(|step| rate_share(Schedule::Cosine, 0.04, step, 100)).collect();
        assert_eq!(shares[..5], [0.25, 0.5, 0.75, 1.0, 1.0]);
        assert!((shares[52] - 0.5).abs() < 1e-9 && 0.0 < shares[99] && shares[99] < 1e-3);
        assert_eq!([0.0, 0.03].map(|ramp| rate_share(Schedule::Cosine, ramp, 1, 1)), [1.0; 2]);
    }

    #[test]
    fn a_budget_sets_the_rate_and_the_end_whatever_the_steps() {
        let config = Config { budget_tokens: 1000, ..crate::config::defaults().unwrap() };
        assert_eq!(config.rate_after(3, 500), config.rate_after(90, 500));
        assert!(config.rate_after(1, 500) > 100.0 * config.rate_after(1, 999) && config.rate_after(1, 999) > 0.0);
        assert_eq!([999, 1000].map(|tokens| config.is_over(5000, tokens)), [false, true]);
        assert!(Config { steps: 2, ..config }.is_over(2, 10));
    }

    #[test]
    fn an_epoch_takes_each_context_once() {
        let config = crate::config::defaults().unwrap();
        let epochs =
            [1..=3, 4..=6].map(|steps| steps.flat_map(|step| context_indices(&config, 21, step)).collect::<Vec<_>>());
        assert_ne!(epochs[0], epochs[1]);
        for mut epoch in epochs {
            epoch.sort_unstable();
            assert_eq!(epoch, (0..21).collect::<Vec<_>>());
        }
    }
}
