//! Supervised steps on the domain's demonstrations, for a backbone too small to know the formats.

use super::{
    schedule::rate_share,
    state::State,
    update::{Trainee, Update, imitate},
};
use crate::{
    config::Schedule,
    rollout::{Rollout, local_chat::turns},
    support::{
        keys::{Key, Phase},
        progress::{Bar, figure},
    },
};
use anyhow::Result;
use stretch_domains::{Demonstration, Domain, Message};
use stretch_model::{Example, Optimiser, Policy};

/// The share of the steps over which the rate rises.
const RAMP: f64 = 0.1;

/// Questions are short, so a step on them alone takes this many times `warmup.problems`.
const SCAFFOLDER_BATCH_SCALE: usize = 4;

pub fn step<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<Update> {
    let config = rollout.config;
    let step = state.progress.warmup_step + 1;
    let mut examples = Vec::new();
    for shown in demonstrations(rollout, Phase::Warmup, step, config.warmup.problems)? {
        match example(rollout, &shown)? {
            Some(example) => examples.push(example),
            None => state.progress.skipped_contexts += 1,
        }
    }
    let rate = config.warmup.lr * rate_share(Schedule::Constant, RAMP, step, config.warmup.steps);
    let trainee = Trainee { policy: &mut state.policy, optimiser: &mut state.optimisers.supervised };
    let update = imitate(rollout.ranks, trainee, examples, config.optim.step_size(rate))?;
    state.progress.warmup_step = step;
    Ok(update)
}

/// Gives a frozen or separate Scaffolder its own copy of the adapter, with any supervised steps that it is due.
pub fn split_roles<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<()> {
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
        let update = imitate(rollout.ranks, Trainee { policy, optimiser }, examples, config.optim.step_size(rate))?;
        bar.step(&format!("loss {}", figure(update.loss)));
    }
    Ok(())
}

fn demonstrations<D: Domain>(
    rollout: &Rollout<D>,
    phase: Phase,
    step: usize,
    problems: usize,
) -> Result<Vec<Demonstration>> {
    let key = Key::new(rollout.config.seed, phase, 0);
    let mut all = Vec::new();
    for index in (step - 1) * problems..step * problems {
        all.extend(rollout.domain.demonstrations(index, key.at(index).0)?);
    }
    Ok(all)
}

/// `None` if it is too long.
fn example<D>(rollout: &Rollout<D>, shown: &Demonstration) -> Result<Option<Example>> {
    let tokenizer = rollout.tokenizer;
    let chat = turns(&shown.prompt);
    // Where the template opens the thinking, a reply that never closed it would have no answer.
    let is_begun = shown.prompt.last().is_some_and(|last| last.role == Message::PREFILL);
    let closing = if tokenizer.opens_thinking() && !is_begun { "</think>\n\n" } else { "" };
    let exchange = |reply: &str| tokenizer.exchange(&chat, &format!("{closing}{reply}"));

    let (prompt, mut ids) = exchange(&shown.reply)?;
    let mut given = Vec::new();
    for (told, reply) in &shown.later {
        let start = ids.len();
        ids.extend(tokenizer.between_turns(ids.last(), told)?);
        given.push(start..ids.len());
        let (_, reply_ids) = exchange(reply)?;
        ids.extend(reply_ids);
    }
    let limits = &rollout.config.sampling;
    let fits = prompt.len() + ids.len() <= limits.max_prompt_tokens + limits.max_new_tokens;
    Ok(fits.then(|| Example::supervised_except(prompt, ids, given)))
}
