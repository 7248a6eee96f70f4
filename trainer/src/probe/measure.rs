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
    selfplay::{proposals::Proposer, state::State, warmup},
    support::progress::{Bar, figure},
    task::domain::{Task, has_one_kind},
    train::metrics::Metrics,
};
use anyhow::Result;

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

pub fn probe(rollout: &Rollout, task: &Task, mut state: State, effort: Effort) -> Result<Findings> {
    let (warming_up, ()) = Cost::of(rollout, || warm_up(rollout, task, &mut state, effort.warmup_steps))?;
    let (stepping, steps) = Cost::of(rollout, || take_steps(rollout, task, &mut state, effort.steps))?;
    let (verifier, auditor) = match &task.domain().map(|domain| Proposer::new(rollout, domain)) {
        Some(proposer) => (
            Agreement::measure(proposer, &state, effort.trials)?,
            AuditorScore::measure(proposer, &state.policy, effort.audit_pairs)?,
        ),
        None => (None, None),
    };
    let projected = (!steps.is_empty()).then(|| Projection::new(rollout, task.problems(), state, warming_up, stepping));
    let alarms = Alarms::new(has_one_kind(rollout.config));
    Ok(Findings::new(Tally(&steps), &alarms, verifier, auditor, projected.transpose()?))
}

fn warm_up(rollout: &Rollout, task: &Task, state: &mut State, steps: usize) -> Result<()> {
    let Some(domain) = task.domain() else { return Ok(()) };
    let bar = Bar::new("warm-up", 0, steps);
    for _ in 0..steps {
        let update = warmup::step(rollout, domain, state)?;
        bar.step(&format!("loss {}", figure(update.loss)));
    }
    warmup::copy_adapter(rollout, domain, state)
}

fn take_steps(rollout: &Rollout, task: &Task, state: &mut State, steps: usize) -> Result<Vec<Metrics>> {
    let bar = Bar::new("step", 0, steps);
    let mut all = Vec::new();
    for _ in 0..steps {
        let (metrics, _) = task.step(rollout, state)?;
        bar.step(&metrics.in_brief());
        all.push(metrics);
    }
    Ok(all)
}
