//! The contexts of a turn, each with what the curriculum asks of it.

use super::{
    base_models::BaseModels,
    curriculum::Curriculum,
    lineage::Lineage,
    proposals::{EncodedContext, Proposer},
};
use crate::{
    config::Asking,
    support::keys::{Key, Phase},
    train::transcript::Role,
};
use anyhow::Result;
use stretch_domains::{Ask, Context, Reader};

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
        let source = Source { proposer, curriculum, base_models, step, turn };
        let mut taken = indices.to_vec();
        let mut encoded = Vec::new();
        for &index in indices {
            let grown = source.grown(index, &taken)?;
            taken.extend(grown.iter().map(|grown| grown.lineage.index));
            encoded.extend(if grown.is_some() { grown } else { source.fresh(index)? });
        }
        Ok(Self { skipped: indices.len() - encoded.len(), encoded })
    }
}

struct Source<'a> {
    proposer: &'a Proposer<'a>,
    curriculum: &'a Curriculum,
    base_models: &'a BaseModels,
    step: usize,
    turn: Role,
}

impl Source<'_> {
    fn key(&self, phase: Phase) -> Key {
        Key::new(self.proposer.rollout.config.seed, phase, self.step)
    }

    fn fresh(&self, index: usize) -> Result<Option<EncodedContext>> {
        let level = self.curriculum.level_to_draw(&self.proposer.rollout.config.stretch);
        let key = self.key(Phase::Context).at(index).0;
        self.encode(Lineage { index, level, key, texts: Vec::new(), record: String::new() })
    }

    /// A mastered question, if one is due in this place. Its own place must not be `taken`, since keys go by that.
    fn grown(&self, index: usize, taken: &[usize]) -> Result<Option<EncodedContext>> {
        let Proposer { rollout, domain, .. } = self.proposer;
        let key = self.key(Phase::Growth).at(index);
        if !domain.can_grow() || !key.happens(rollout.config.curriculum.grow_share) {
            return Ok(None);
        }
        let is_free = |lineage: &&Lineage| lineage.index == index || !taken.contains(&lineage.index);
        for lineage in self.curriculum.history.mastered(key).into_iter().filter(is_free) {
            // A built-in problem follows from its first key. A domain file's is in the record, and its prompt draws anew.
            let key = if lineage.record.is_empty() { lineage.key } else { self.key(Phase::Context).at(index).0 };
            if let Some(encoded) = self.encode(Lineage { key, ..lineage.clone() })? {
                return Ok(Some(encoded));
            }
        }
        Ok(None)
    }

    fn context(&self, Lineage { index, level, key, texts, record }: &Lineage) -> Result<Option<Box<dyn Context>>> {
        let domain = self.proposer.domain;
        let mut context = match domain.modeller().zip(self.base_models.of(*index)) {
            Some((modeller, model)) => modeller.modelled_context(*index, model)?,
            None => domain.context_after(&self.curriculum.history.past(), *index, *level, *key)?,
        };
        for text in texts {
            let Some(grown) = context.grown(context.heard(text), record)? else { return Ok(None) };
            context = grown;
        }
        Ok(Some(context))
    }

    fn encode(&self, lineage: Lineage) -> Result<Option<EncodedContext>> {
        let Some(context) = self.context(&lineage)? else { return Ok(None) };
        let Proposer { rollout, domain, .. } = self.proposer;
        let may_fade = domain.has_hints() && rollout.config.curriculum.fade_hints;
        let is_unaided = self.key(Phase::Hint).at(lineage.index).happens(self.curriculum.hints.unaided_share());
        let reader = if may_fade && is_unaided { Reader::Unaided } else { Reader::Policy };
        let key = self.key(Phase::Ask).at(self.turn as usize).at(lineage.index);
        let asks = asks(self.proposer, self.curriculum, key);
        self.proposer.encode_context(lineage, context, reader, &asks, key.0)
    }
}

/// The kinds to ask for, in order of preference.
fn asks(proposer: &Proposer, curriculum: &Curriculum, key: Key) -> Vec<Ask> {
    let Proposer { rollout, kinds, .. } = proposer;
    let settings = &rollout.config.curriculum;
    if settings.ask == Asking::Nothing {
        return Vec::new();
    }
    let weights: Vec<f64> = kinds.iter().map(|kind| curriculum.needs.kind_weight(kind, settings)).collect();
    key.weighted_order(&weights).into_iter().map(|place| Ask(kinds[place].clone())).collect()
}
