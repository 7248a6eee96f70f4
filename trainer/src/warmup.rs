//! Supervised steps on the domain's demonstrations, for a backbone too small to know the formats.

use crate::{
    config::Schedule,
    keys::{Key, Phase},
    local_chat::turns,
    rollout::Rollout,
    schedule::rate_share,
    state::State,
    update::{Update, descend},
};
use anyhow::Result;
use stretch_domains::Domain;
use stretch_model::{Example, Loss};

/// The share of the warm-up over which its rate rises; it then stays.
const RAMP: f64 = 0.1;

pub fn step<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<Update> {
    let (config, step) = (rollout.config, state.progress.warmup_step + 1);
    let (key, mut examples) = (Key::new(config.seed, Phase::Warmup, 0), Vec::new());
    for index in (step - 1) * config.warmup.problems..step * config.warmup.problems {
        for shown in rollout.domain.demonstrations(index, key.at(index).0)? {
            let (tokenizer, chat) = (rollout.tokenizer, turns(&shown.prompt));
            let ((prompt, mut ids), mut given) = (tokenizer.exchange(&chat, &shown.reply)?, Vec::new());
            for (told, reply) in &shown.later {
                let start = ids.len();
                ids.extend(tokenizer.between_turns(ids.last(), told)?);
                given.push(start..ids.len());
                ids.extend(tokenizer.exchange(&chat, reply)?.1);
            }
            if prompt.len() + ids.len() <= config.sampling.max_prompt_tokens + config.sampling.max_new_tokens {
                examples.push(Example::supervised_except(prompt, ids, given));
            } else {
                state.progress.skipped_contexts += 1;
            }
        }
    }
    let size = config.step_size(config.warmup.lr * rate_share(Schedule::Constant, RAMP, step, config.warmup.steps));
    let update = descend(&mut state.policy, &mut state.optimisers.supervised, &examples, &Loss::SUPERVISED, size)?;
    state.progress.warmup_step = step;
    Ok(update)
}
