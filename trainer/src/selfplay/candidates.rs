//! The questions of the Learner's turn: for each context, candidates up to the first valid one.
//!
//! A candidate depends on its key alone, so the same one wins whether they are drawn one by one or all at once.

use super::{
    needs::Needs,
    proposals::{Author, EncodedContext, Order, Proposal, Proposer},
    questions::Questions,
};
use crate::{
    config::Guidance,
    support::keys::{Key, Phase},
};
use anyhow::Result;
use std::ops::Range;
use stretch_model::Retain;

pub struct Search<'a> {
    proposer: &'a Proposer<'a>,
    key: Key,
    so_far: Questions<'a>,
}

fn is_lacking(proposals: &[Proposal]) -> bool {
    !proposals.iter().any(Proposal::is_valid)
}

impl<'a> Search<'a> {
    /// A share of the contexts is posed bare.
    pub fn start(proposer: &'a Proposer, contexts: Vec<&'a EncodedContext>, step: usize) -> Result<Self> {
        let config = proposer.rollout.config;
        let mut proposals = Vec::new();
        for &encoded in &contexts {
            let bare_key = Key::new(config.seed, Phase::Bare, step).at(encoded.lineage.index);
            let is_bare = encoded.is_bare_only() || bare_key.happens(config.curriculum.bare_share);
            proposals.push(Vec::from_iter(if is_bare { proposer.pose_bare(&*encoded.context)? } else { None }));
        }
        let key = Key::new(config.seed, Phase::Pose, step);
        Ok(Self { proposer, key, so_far: Questions { contexts, proposals } })
    }

    pub fn all_draws(&self) -> Range<usize> {
        let config = self.proposer.rollout.config;
        if config.curriculum.bare_share == 1.0 { 0..0 } else { 0..config.stretch.redraws + 1 }
    }

    /// These draws, for each context that has no valid question yet.
    pub fn orders(&self, draws: Range<usize>) -> Vec<Order<'a>> {
        let mut orders = Vec::new();
        for (&encoded, proposals) in self.so_far.contexts.iter().zip(&self.so_far.proposals) {
            if is_lacking(proposals) {
                let keys = draws.clone().map(|draw| self.key.at(draw).at(encoded.lineage.index).at(0).0).collect();
                orders.push(Order { encoded, keys });
            }
        }
        orders
    }

    /// Takes what came of `orders`. What follows a valid candidate is dropped.
    pub fn add(&mut self, drawn: Vec<Vec<Proposal>>) {
        let lacking = self.so_far.proposals.iter_mut().filter(|proposals| is_lacking(proposals));
        for (proposals, mut candidates) in lacking.zip(drawn) {
            if let Some(first_valid) = candidates.iter().position(Proposal::is_valid) {
                candidates.truncate(first_valid + 1);
            }
            proposals.extend(candidates);
        }
    }

    /// Every rank takes every pass, if only for no context: an endpoint is asked by all at once.
    pub fn draw(&mut self, author: Author) -> Result<()> {
        // On a GPU a wide pass costs little more than a narrow one.
        let is_together = matches!(author, Author::Policy(policy) if policy.base().engine().is_gpu());
        let draws = self.all_draws();
        let per_pass = if is_together { draws.len().max(1) } else { 1 };
        for first in draws.step_by(per_pass) {
            let orders = self.orders(first..first + per_pass);
            self.add(self.proposer.propose(author, &orders, Retain::Nothing)?);
        }
        Ok(())
    }

    /// A context that got no valid question has one mended. Failing that it is posed bare, unless that is too easy.
    pub fn finish(mut self, needs: &Needs) -> Result<Questions<'a>> {
        let Proposer { rollout, domain, .. } = self.proposer;
        let Guidance { mend, solved_after, .. } = rollout.config.curriculum;
        for (context, proposals) in self.so_far.contexts.iter().zip(&mut self.so_far.proposals) {
            for place in 0..proposals.len() {
                if mend && is_lacking(proposals) {
                    self.proposer.mend(context, &mut proposals[place])?;
                }
            }
            let standing = needs.standing(domain.has_given_contexts().then_some(context.lineage.index));
            let is_solved = 0 < solved_after && solved_after <= standing.always_solved;
            if is_lacking(proposals) && !is_solved {
                proposals.extend(self.proposer.pose_bare(&*context.context)?);
            }
        }
        Ok(self.so_far)
    }
}
