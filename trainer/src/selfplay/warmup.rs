//! Supervised steps on the domain's demonstrations, for a backbone too small to know the formats.

use super::state::State;
use crate::{
    config::{Asking, Schedule},
    rollout::Rollout,
    support::{
        keys::{Key, Phase},
        progress::{Bar, figure},
        stage::Stage,
    },
    train::{
        schedule::rate_share,
        update::{Trainee, Update, imitate},
    },
};
use anyhow::Result;
use stretch_domains::{Demonstration, Domain};
use stretch_model::{Optimiser, Policy};

/// The share of the steps over which the rate rises.
const RAMP: f64 = 0.1;

/// Questions are short, so a step on them alone takes this many times `warmup.problems`.
const SCAFFOLDER_BATCH_SCALE: usize = 4;

pub fn step(rollout: &Rollout, domain: &dyn Domain, state: &mut State) -> Result<Update> {
    let config = rollout.config;
    let step = state.progress.warmup_step + 1;
    let _stage = Stage::begin(format!("warm-up step {step}"));
    let of_both = demonstrations(rollout, domain, Phase::Warmup, step, config.warmup.problems)?;
    let mut questions = demonstrations(rollout, domain, Phase::WarmupQuestion, step, config.warmup.questions)?;
    questions.retain(|shown| shown.is_scaffolders);
    let mut examples = Vec::new();
    for shown in of_both.into_iter().chain(questions) {
        match rollout.example(&shown)? {
            Some(example) => examples.push(example),
            None => state.progress.skipped_contexts += 1,
        }
    }
    let rate = config.warmup.lr * rate_share(Schedule::Constant, RAMP, step, config.warmup.steps);
    let update = imitate(rollout.ranks, state.learner_for_sft(), examples, config.optim.step_size(rate))?;
    state.progress.warmup_step = step;
    Ok(update)
}

/// Copies the adapter for a frozen or separate Scaffolder, who takes any steps that it is due.
pub fn copy_adapter(rollout: &Rollout, domain: &dyn Domain, state: &mut State) -> Result<()> {
    let settings = &rollout.config.stretch;
    if !settings.has_own_adapter() || state.scaffolder.is_some() {
        return Ok(());
    }
    let mut scaffolder = state.policy.snapshot()?;
    teach_scaffolder(rollout, domain, &mut scaffolder)?;
    if settings.trains_own_adapter() {
        state.optimisers.scaffolder_replay = Some(Optimiser::new(&scaffolder)?);
    }
    state.scaffolder = Some(scaffolder);
    Ok(())
}

fn teach_scaffolder(rollout: &Rollout, domain: &dyn Domain, policy: &mut Policy) -> Result<()> {
    let config = rollout.config;
    let steps = config.stretch.scaffolder_sft_steps;
    let problems = SCAFFOLDER_BATCH_SCALE * config.warmup.problems;
    let optimiser = &mut Optimiser::new(policy)?;
    let bar = Bar::new("Scaffolder's SFT", 0, steps);
    for step in 1..=steps {
        rollout.check_stop()?;
        let mut examples = Vec::new();
        for shown in demonstrations(rollout, domain, Phase::ScaffolderSft, step, problems)? {
            if shown.is_scaffolders {
                examples.extend(rollout.example(&shown)?);
            }
        }
        let rate = config.warmup.lr * rate_share(Schedule::Cosine, RAMP, step, steps);
        let update = imitate(rollout.ranks, Trainee::new(policy, optimiser), examples, config.optim.step_size(rate))?;
        bar.step(&format!("loss {}", figure(update.loss)));
    }
    Ok(())
}

/// For both roles. A Scaffolder that will be asked for kinds is shown requests for them.
fn demonstrations(
    rollout: &Rollout,
    domain: &dyn Domain,
    phase: Phase,
    step: usize,
    problems: usize,
) -> Result<Vec<Demonstration>> {
    let key = Key::new(rollout.config.seed, phase, 0);
    let mut all = Vec::new();
    for index in (step - 1) * problems..step * problems {
        let mut of_problem = domain.demonstrations(index, key.at(index).0)?;
        if rollout.config.curriculum.ask != Asking::Nothing
            && let Some(asking) = domain.asking_demonstration(index, key.at(index).0)?
        {
            of_problem.retain(|shown| !shown.is_scaffolders);
            of_problem.push(asking);
        }
        all.extend(of_problem);
    }
    Ok(all)
}
