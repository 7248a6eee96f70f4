//! Supervised steps on the domain's demonstrations, for a backbone too small to know the formats.

use crate::{
    config::Schedule,
    keys::{Key, Phase},
    local_chat::turns,
    progress::{Bar, figure},
    rollout::Rollout,
    schedule::rate_share,
    state::State,
    update::{Trainee, Update, descend},
};
use anyhow::Result;
use stretch_domains::{Demonstration, Domain, Message};
use stretch_model::{Example, Loss, Optimiser, StepSize};

/// The share of the warm-up over which its rate rises; it then stays.
const RAMP: f64 = 0.1;

/// Questions are short, so a step on them alone takes this many times `warmup.problems`.
const SCAFFOLDER_BATCH_SCALE: usize = 4;

/// `None` if it is too long.
fn example<D>(rollout: &Rollout<D>, shown: &Demonstration) -> Result<Option<Example>> {
    let (tokenizer, chat, limits) = (rollout.tokenizer, turns(&shown.prompt), &rollout.config.sampling);
    // Where the template opens the thinking, a reply that never closed it would have no answer.
    let is_begun = shown.prompt.last().is_some_and(|last| last.role == Message::PREFILL);
    let closing = if tokenizer.opens_thinking() && !is_begun { "</think>\n\n" } else { "" };
    let exchange = |reply: &str| tokenizer.exchange(&chat, &format!("{closing}{reply}"));
    let ((prompt, mut ids), mut given) = (exchange(&shown.reply)?, Vec::new());
    for (told, reply) in &shown.later {
        let start = ids.len();
        ids.extend(tokenizer.between_turns(ids.last(), told)?);
        given.push(start..ids.len());
        ids.extend(exchange(reply)?.1);
    }
    let fits = prompt.len() + ids.len() <= limits.max_prompt_tokens + limits.max_new_tokens;
    Ok(fits.then(|| Example::supervised_except(prompt, ids, given)))
}

fn demonstrations<D: Domain>(
    rollout: &Rollout<D>,
    phase: Phase,
    step: usize,
    problems: usize,
) -> Result<Vec<Demonstration>> {
    let (key, mut all) = (Key::new(rollout.config.seed, phase, 0), Vec::new());
    for index in (step - 1) * problems..step * problems {
        all.extend(rollout.domain.demonstrations(index, key.at(index).0)?);
    }
    Ok(all)
}

fn imitate<D>(rollout: &Rollout<D>, trainee: Trainee, examples: Vec<Example>, size: StepSize) -> Result<Update> {
    descend(rollout.ranks, trainee, rollout.ranks.deal(examples), &Loss::SUPERVISED, size)
}

pub fn step<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<Update> {
    let (config, step, mut examples) = (rollout.config, state.progress.warmup_step + 1, Vec::new());
    for shown in demonstrations(rollout, Phase::Warmup, step, config.warmup.problems)? {
        match example(rollout, &shown)? {
            Some(example) => examples.push(example),
            None => state.progress.skipped_contexts += 1,
        }
    }
    let size = config.step_size(config.warmup.lr * rate_share(Schedule::Constant, RAMP, step, config.warmup.steps));
    let update = imitate(rollout, (&mut state.policy, &mut state.optimisers.supervised), examples, size)?;
    state.progress.warmup_step = step;
    Ok(update)
}

/// Gives a frozen or separate Scaffolder its own copy of the adapter, with any supervised steps that it is due.
pub fn split_roles<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<()> {
    let (config, steps) = (rollout.config, rollout.config.stretch.scaffolder_sft_steps);
    if !config.stretch.has_own_adapter() || state.scaffolder.is_some() {
        return Ok(());
    }
    let (mut scaffolder, mut optimiser) = (state.policy.snapshot()?, Optimiser::new(&state.policy)?);
    let bar = Bar::new("Scaffolder's SFT", 0, steps);
    for step in 1..=steps {
        rollout.ranks.check_interrupt()?;
        let shown =
            demonstrations(rollout, Phase::ScaffolderSft, step, SCAFFOLDER_BATCH_SCALE * config.warmup.problems)?;
        let examples =
            shown.iter().filter(|shown| shown.is_scaffolders).filter_map(|shown| example(rollout, shown).transpose());
        let size = config.step_size(config.warmup.lr * rate_share(Schedule::Cosine, RAMP, step, steps));
        let update = imitate(rollout, (&mut scaffolder, &mut optimiser), examples.collect::<Result<_>>()?, size)?;
        bar.step(&format!("loss {}", figure(update.loss)));
    }
    state.optimisers.scaffolder_replay =
        config.stretch.trains_own_adapter().then(|| Optimiser::new(&scaffolder)).transpose()?;
    state.scaffolder = Some(scaffolder);
    Ok(())
}
