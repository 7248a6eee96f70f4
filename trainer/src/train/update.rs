//! One optimiser step, for GRPO and SFT alike. Each rank computes its share of the gradient, and all take the same step.

use crate::{
    config::{Config, LossUnit, Optim},
    ranks::Ranks,
    rollout::group::Group,
    support::progress::note,
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use stretch_model::{Count, Example, Loss, Optimiser, Policy, StepSize};

pub struct Trainee<'a> {
    pub policy: &'a mut Policy,
    pub optimiser: &'a mut Optimiser,
    /// What a KL term measures from, in place of the backbone.
    pub reference: Option<&'a Policy>,
    /// The weight of its entropy bonus in GRPO, beyond `optim.entropy`.
    pub own_entropy: f64,
}

impl<'a> Trainee<'a> {
    pub fn new(policy: &'a mut Policy, optimiser: &'a mut Optimiser) -> Self {
        Self { policy, optimiser, reference: None, own_entropy: 0.0 }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Update {
    /// False if there was nothing to train on, or the gradient was not finite.
    pub updated: bool,
    pub non_finite_gradient: bool,
    pub trained_tokens: usize,
    pub reused_tokens: usize,
    pub loss: Option<f64>,
    pub kl: Option<f64>,
    pub gradient_norm: Option<f64>,
    pub logprob_gap: Option<f64>,
    pub truncated: Option<f64>,
}

/// One rank's part of an update's figures.
#[derive(Serialize, Deserialize)]
struct Share {
    reused_tokens: usize,
    loss: f64,
    kl: Option<f64>,
    logprob_gap: f64,
    truncated: f64,
}

/// Groups that one version of the weights sampled.
pub struct Rollouts<'a> {
    pub groups: Vec<Group>,
    /// `None` if those are the trainee's weights as they now are.
    pub sampled_by: Option<&'a Policy>,
}

impl Rollouts<'_> {
    fn counted(&self, optim: &Optim) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| optim.count_flat || group.is_mixed())
    }

    /// Each with the rank that is to compute it. A flat group has no advantage, and so is needed only for the other terms.
    fn examples(&self, config: &Config, ranks: &Ranks, entropy: f64) -> Result<Vec<(usize, Example)>> {
        let optim = &config.optim;
        let mut examples = Vec::new();
        for group in self.counted(optim).filter(|group| optim.kl > 0.0 || entropy > 0.0 || group.is_mixed()) {
            examples.extend(group.examples(optim).into_iter().map(|example| (group.rank, example)));
        }
        if let Some(sampler) = self.sampled_by {
            let own = examples.iter_mut().filter(|(rank, _)| *rank == ranks.rank).map(|(_, example)| example);
            sampler.rescore(own.collect(), config.sampling.temperature as f32)?;
        }
        Ok(examples)
    }
}

/// One clipped GRPO step.
pub fn grpo(config: &Config, ranks: &Ranks, mut trainee: Trainee, batch: &[Rollouts], rate: f64) -> Result<Update> {
    let optim = &config.optim;
    let entropy = optim.entropy + trainee.own_entropy;
    let counted: Vec<&Group> = batch.iter().flat_map(|rollouts| rollouts.counted(optim)).collect();
    let mut examples = Vec::new();
    for rollouts in batch {
        examples.extend(rollouts.examples(config, ranks, entropy)?);
    }
    let loss = Loss {
        temperature: config.sampling.temperature as f32,
        clip: optim.clip_range(),
        dropout: None,
        per_sequence: optim.loss == LossUnit::Sequence,
        divisor: Some(divisor(config, &counted)),
        kl: optim.kl as f32,
        entropy: entropy as f32,
    };
    trainee.reference = trainee.reference.filter(|_| optim.needs_starting_adapter());
    descend(ranks, &mut trainee, examples, &loss, optim.step_size(rate))
}

/// What the loss is a mean over. A masked reply counts as a reply, but its tokens do not.
fn divisor(config: &Config, groups: &[&Group]) -> usize {
    let replies: usize = groups.iter().map(|group| group.scored().count()).sum();
    match config.optim.loss {
        LossUnit::Token => {
            Count::of(&Vec::from_iter(groups.iter().flat_map(|group| group.examples(&config.optim)))).tokens
        }
        LossUnit::Sequence => replies,
        LossUnit::Constant => replies * config.sampling.max_new_tokens,
    }
}

/// One supervised step, without dropout.
pub fn imitate(ranks: &Ranks, mut trainee: Trainee, examples: Vec<Example>, size: StepSize) -> Result<Update> {
    descend(ranks, &mut trainee, ranks.deal(examples), &Loss::SUPERVISED, size)
}

/// Every rank passes all the examples, each with the rank that is to compute it.
pub fn descend(
    ranks: &Ranks,
    Trainee { policy, optimiser, reference, .. }: &mut Trainee,
    examples: Vec<(usize, Example)>,
    loss: &Loss,
    size: StepSize,
) -> Result<Update> {
    if examples.is_empty() {
        return Ok(Update::default());
    }
    let whole = Count::of(examples.iter().map(|(_, example)| example));
    let own: Vec<_> = examples.into_iter().filter(|(rank, _)| *rank == ranks.rank).map(|(_, own)| own).collect();
    let mut gradient = policy.gradient_share(&own, whole, loss, *reference)?;
    // A GPU that is still at work would count as waiting for the others.
    policy.base().engine().device().synchronize()?;
    ranks.sum(&mut gradient)?;
    let shares = ranks.gather(&Share {
        reused_tokens: gradient.reused_tokens,
        loss: gradient.loss,
        kl: gradient.kl,
        logprob_gap: gradient.logprob_gap,
        truncated: gradient.truncated,
    })?;
    let step = optimiser.step(policy, &gradient, size)?;
    if !step.taken {
        note("warning: the gradient was not finite, so no step was taken");
    }
    Ok(Update {
        updated: step.taken,
        non_finite_gradient: !step.taken,
        trained_tokens: gradient.tokens,
        reused_tokens: shares.iter().map(|share| share.reused_tokens).sum(),
        loss: Some(shares.iter().map(|share| share.loss).sum()),
        kl: shares.iter().map(|share| share.kl).sum(),
        gradient_norm: Some(step.gradient_norm),
        logprob_gap: Some(shares.iter().map(|share| share.logprob_gap).sum()),
        truncated: Some(shares.iter().map(|share| share.truncated).sum()),
    })
}
