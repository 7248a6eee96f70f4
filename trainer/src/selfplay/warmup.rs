//! Supervised steps on the domain's demonstrations, for a backbone too small to know the formats.

use super::{
    schedule::rate_share,
    state::State,
    update::{Trainee, Update, imitate},
};
use crate::{
    config::{Asking, Schedule},
    rollout::Rollout,
    support::{
        keys::{Key, Phase},
        progress::{Bar, figure},
        stage::Stage,
    },
};
use anyhow::Result;
use stretch_domains::{Demonstration, Domain};
use stretch_model::{Example, Optimiser, Policy};

/// The share of the steps over which the rate rises.
const RAMP: f64 = 0.1;

/// Questions are short, so a step on them alone takes this many times `warmup.problems`.
const SCAFFOLDER_BATCH_SCALE: usize = 4;

pub fn step<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<Update> {
    let config = rollout.config;
    let step = state.progress.warmup_step + 1;
    let _stage = Stage::begin(format!("warm-up step {step}"));
    let of_both = demonstrations(rollout, Phase::Warmup, step, config.warmup.problems)?;
    let mut questions = demonstrations(rollout, Phase::WarmupQuestion, step, config.warmup.questions)?;
    questions.retain(|shown| shown.is_scaffolders);
    let mut examples = Vec::new();
    for shown in of_both.into_iter().chain(questions) {
        match example(rollout, &shown)? {
            Some(example) => examples.push(example),
            None => state.progress.skipped_contexts += 1,
        }
    }
    let rate = config.warmup.lr * rate_share(Schedule::Constant, RAMP, step, config.warmup.steps);
    let update = imitate(rollout.ranks, state.learner_for_sft(), examples, config.optim.step_size(rate))?;
    state.progress.warmup_step = step;
    Ok(update)
}

/// Copies the adapter for the KL term, and for a frozen or separate Scaffolder, who takes any steps that it is due.
pub fn copy_adapter<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<()> {
    if rollout.config.optim.needs_starting_adapter() && state.start.is_none() {
        state.start = Some(state.policy.snapshot()?);
    }
    let settings = &rollout.config.stretch;
    if !settings.has_own_adapter() || state.scaffolder.is_some() {
        return Ok(());
    }
    let mut scaffolder = state.policy.snapshot()?;
    teach_scaffolder(rollout, &mut scaffolder)?;
    if settings.trains_own_adapter() {
        state.optimisers.scaffolder_replay = Some(Optimiser::new(&scaffolder)?);
    }
    state.scaffolder = Some(scaffolder);
    Ok(())
}

fn teach_scaffolder<D: Domain>(rollout: &Rollout<D>, policy: &mut Policy) -> Result<()> {
    let config = rollout.config;
    let steps = config.stretch.scaffolder_sft_steps;
    let problems = SCAFFOLDER_BATCH_SCALE * config.warmup.problems;
    let optimiser = &mut Optimiser::new(policy)?;
    let bar = Bar::new("Scaffolder's SFT", 0, steps);
    for step in 1..=steps {
        rollout.check_stop()?;
        let mut examples = Vec::new();
        for shown in demonstrations(rollout, Phase::ScaffolderSft, step, problems)? {
            if shown.is_scaffolders {
                examples.extend(example(rollout, &shown)?);
            }
        }
        let rate = config.warmup.lr * rate_share(Schedule::Cosine, RAMP, step, steps);
        let update = imitate(rollout.ranks, Trainee::new(policy, optimiser), examples, config.optim.step_size(rate))?;
        bar.step(&format!("loss {}", figure(update.loss)));
    }
    Ok(())
}

/// For both roles. A Scaffolder that will be asked for kinds is shown requests for them.
fn demonstrations<D: Domain>(
    rollout: &Rollout<D>,
    phase: Phase,
    step: usize,
    problems: usize,
) -> Result<Vec<Demonstration>> {
    let key = Key::new(rollout.config.seed, phase, 0);
    let mut all = Vec::new();
    for index in (step - 1) * problems..step * problems {
        let mut of_problem = rollout.domain.demonstrations(index, key.at(index).0)?;
        if rollout.config.curriculum.ask != Asking::Nothing
            && let Some(asking) = rollout.domain.asking_demonstration(index, key.at(index).0)?
        {
            of_problem.retain(|shown| !shown.is_scaffolders);
            of_problem.push(asking);
        }
        all.extend(of_problem);
    }
    Ok(all)
}

/// `None` if it is too long.
fn example<D: Domain>(rollout: &Rollout<D>, shown: &Demonstration) -> Result<Option<Example>> {
    rollout.example(&shown.prompt, &shown.reply, &shown.later)
}
