//! Takes the probe's steps and measurements.

use super::{
    agreement::Agreement,
    auditor::AuditorScore,
    findings::Findings,
    projection::{Cost, Projection},
};
use crate::{
    monitor::{alarms::Alarms, tally::Tally},
    rollout::Rollout,
    selfplay::{metrics::Metrics, state::State, step::step, warmup},
    support::progress::{Bar, figure},
    task::domain::has_one_kind,
};
use anyhow::Result;
use stretch_domains::Domain;

#[derive(Clone, Copy)]
pub struct Effort {
    pub warmup_steps: usize,
    /// Of self-play.
    pub steps: usize,
    /// Problems on which the verifier is compared with the exact solver.
    pub trials: usize,
    /// Questions that the auditor gets twice.
    pub audit_pairs: usize,
}

pub fn probe<D: Domain>(rollout: &Rollout<D>, mut state: State, effort: Effort) -> Result<Findings> {
    let (warming_up, ()) = Cost::of(rollout, || warm_up(rollout, &mut state, effort.warmup_steps))?;
    let (stepping, steps) = Cost::of(rollout, || take_steps(rollout, &mut state, effort.steps))?;
    let verifier = Agreement::measure(rollout, &state, effort.trials)?;
    let auditor = AuditorScore::measure(rollout, &state.policy, effort.audit_pairs)?;
    let projected = if steps.is_empty() { None } else { Some(Projection::new(rollout, state, warming_up, stepping)?) };
    let alarms = Alarms::new(has_one_kind(rollout.config));
    Ok(Findings::new(Tally(&steps), &alarms, verifier, auditor, projected))
}

fn warm_up<D: Domain>(rollout: &Rollout<D>, state: &mut State, steps: usize) -> Result<()> {
    let bar = Bar::new("warm-up", 0, steps);
    for _ in 0..steps {
        let update = warmup::step(rollout, state)?;
        bar.step(&format!("loss {}", figure(update.loss)));
    }
    warmup::copy_adapter(rollout, state)
}

fn take_steps<D: Domain>(rollout: &Rollout<D>, state: &mut State, steps: usize) -> Result<Vec<Metrics>> {
    let bar = Bar::new("step", 0, steps);
    let mut all = Vec::new();
    for _ in 0..steps {
        let (metrics, _) = step(rollout, state)?;
        bar.step(&format!("p {}, valid {}", figure(metrics.scaffolder.p), figure(metrics.scaffolder.valid)));
        all.push(metrics);
    }
    Ok(all)
}
