//! The contexts of a turn, each with what the curriculum asks of it.

use super::{base_models::BaseModels, curriculum::Curriculum, schedule::context_indices, transcript::Role};
use crate::{
    config::Asking,
    rollout::{Rollout, proposals::EncodedContext},
    support::keys::{Key, Phase},
};
use anyhow::Result;
use stretch_domains::{Ask, Domain};

pub struct Contexts<D: Domain> {
    /// Of all ranks.
    pub encoded: Vec<EncodedContext<D>>,
    /// Those that did not fit the model, or have no truth to grade by.
    pub skipped: usize,
}

impl<D: Domain> Contexts<D> {
    /// Both turns of a step have the same problems. Each has its own requests.
    pub fn draw(
        rollout: &Rollout<D>,
        curriculum: &Curriculum,
        base_models: &BaseModels,
        indices: &[usize],
        step: usize,
        turn: Role,
    ) -> Result<Self> {
        let Rollout { config, domain, .. } = rollout;
        let level = curriculum.level_to_draw(&config.stretch);
        let mut encoded = Vec::new();
        for &index in indices {
            let context = match base_models.of(index).filter(|_| domain.modeller().is_some()) {
                Some(model) => domain.modelled_context(index, model)?,
                None => domain.context(index, level, Key::new(config.seed, Phase::Context, step).at(index).0)?,
            };
            let key = Key::new(config.seed, Phase::Ask, step).at(turn as usize).at(index);
            let asks = asks(rollout, curriculum, index, key);
            encoded.extend(rollout.encode_context(index, context, &asks, key.0)?);
        }
        Ok(Self { skipped: indices.len() - encoded.len(), encoded })
    }
}

/// The places in the epoch of a step's contexts.
pub fn indices<D: Domain>(rollout: &Rollout<D>, curriculum: &Curriculum, step: usize) -> Vec<usize> {
    let Rollout { config, domain, .. } = rollout;
    if config.curriculum.ask != Asking::Failed {
        return context_indices(config, domain.epoch_size(), step);
    }
    let weight = |index| curriculum.needs.context_weight(index, &config.curriculum);
    let weights: Vec<f64> = (0..domain.epoch_size()).map(weight).collect();
    let mut order = Key::new(config.seed, Phase::Choice, step).weighted_order(&weights);
    order.truncate(config.stretch.contexts_per_step);
    order
}

/// In order of preference.
fn asks<D: Domain>(rollout: &Rollout<D>, curriculum: &Curriculum, index: usize, key: Key) -> Vec<Ask> {
    let Rollout { config, kinds, .. } = rollout;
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
