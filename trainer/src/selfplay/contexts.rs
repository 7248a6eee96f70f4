//! The contexts of a turn, each with what the curriculum asks of it.

use super::{
    base_models::BaseModels,
    curriculum::Curriculum,
    proposals::{EncodedContext, Proposer},
};
use crate::{
    config::Asking,
    support::keys::{Key, Phase},
    train::{schedule::context_indices, transcript::Role},
};
use anyhow::Result;
use stretch_domains::Ask;

pub struct Contexts {
    /// Of all ranks.
    pub encoded: Vec<EncodedContext>,
    /// Those that did not fit the model, or have no truth to grade by.
    pub skipped: usize,
}

impl Contexts {
    /// Both turns of a step have the same problems. Each has its own requests.
    pub fn draw(
        proposer: &Proposer,
        curriculum: &Curriculum,
        base_models: &BaseModels,
        indices: &[usize],
        step: usize,
        turn: Role,
    ) -> Result<Self> {
        let Proposer { rollout, domain, .. } = proposer;
        let config = rollout.config;
        let level = curriculum.level_to_draw(&config.stretch);
        let mut encoded = Vec::new();
        for &index in indices {
            let context = match domain.modeller().zip(base_models.of(index)) {
                Some((modeller, model)) => modeller.modelled_context(index, model)?,
                None => domain.context(index, level, Key::new(config.seed, Phase::Context, step).at(index).0)?,
            };
            let key = Key::new(config.seed, Phase::Ask, step).at(turn as usize).at(index);
            let asks = asks(proposer, curriculum, index, key);
            encoded.extend(proposer.encode_context(index, context, &asks, key.0)?);
        }
        Ok(Self { skipped: indices.len() - encoded.len(), encoded })
    }
}

/// The places in the epoch of a step's contexts.
pub fn indices(proposer: &Proposer, curriculum: &Curriculum, step: usize) -> Vec<usize> {
    let config = proposer.rollout.config;
    let epoch_size = proposer.domain.epoch_size();
    if config.curriculum.ask != Asking::Failed {
        return context_indices(config, epoch_size, step);
    }
    let weight = |index| curriculum.needs.context_weight(index, &config.curriculum);
    let weights: Vec<f64> = (0..epoch_size).map(weight).collect();
    let mut order = Key::new(config.seed, Phase::Choice, step).weighted_order(&weights);
    order.truncate(config.stretch.contexts_per_step);
    order
}

/// In order of preference.
fn asks(proposer: &Proposer, curriculum: &Curriculum, index: usize, key: Key) -> Vec<Ask> {
    let Proposer { rollout, kinds, .. } = proposer;
    let config = rollout.config;
    let is_failed = curriculum.needs.standing(Some(index)).success_rate < config.stretch.target;
    let easier = match config.curriculum.ask {
        Asking::Nothing => return Vec::new(),
        Asking::Kind => None,
        Asking::Failed => is_failed.then_some(Ask::Easier),
    };
    let weights: Vec<f64> = kinds.iter().map(|kind| curriculum.needs.kind_weight(kind, &config.curriculum)).collect();
    let drawn = key.weighted_order(&weights).into_iter().map(|place| Ask::Kind(kinds[place].clone()));
    easier.into_iter().chain(drawn).collect()
}
