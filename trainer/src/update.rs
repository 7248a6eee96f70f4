//! One optimiser step, for GRPO and SFT alike. Each rank computes its share of the gradient, and all take the same step.

use crate::{
    config::{Config, LossUnit},
    group::Group,
    progress::note,
    ranks::Ranks,
};
use anyhow::Result;
use serde::Serialize;
use stretch_model::{Count, Example, Loss, Optimiser, Policy, StepSize};

pub type Trainee<'a> = (&'a mut Policy, &'a mut Optimiser);

#[derive(Default, Serialize)]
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
}

/// Every rank passes all the examples, each with the rank that is to compute it.
pub fn descend(
    ranks: &Ranks,
    (policy, optimiser): Trainee,
    examples: Vec<(usize, Example)>,
    loss: &Loss,
    size: StepSize,
) -> Result<Update> {
    if examples.is_empty() {
        return Ok(Update::default());
    }
    let whole = Count::of(examples.iter().map(|(_, example)| example));
    let own: Vec<_> = examples.into_iter().filter(|(rank, _)| *rank == ranks.rank).map(|(_, own)| own).collect();
    let mut gradient = policy.gradient_share(&own, whole, loss)?;
    // A GPU that is still at work would count as waiting for the others.
    policy.base().engine().device().synchronize()?;
    ranks.sum(&mut gradient)?;
    let shares = ranks.gather(&(gradient.reused_tokens, gradient.loss, gradient.kl, gradient.logprob_gap))?;
    let step = optimiser.step(policy, &gradient, size)?;
    if !step.taken {
        note("warning: the gradient was not finite, so no step was taken");
    }
    Ok(Update {
        updated: step.taken,
        non_finite_gradient: !step.taken,
        trained_tokens: gradient.tokens,
        reused_tokens: shares.iter().map(|share| share.0).sum(),
        loss: Some(shares.iter().map(|share| share.1).sum()),
        kl: shares.iter().map(|share| share.2).sum(),
        gradient_norm: Some(step.gradient_norm),
        logprob_gap: Some(shares.iter().map(|share| share.3).sum()),
    })
}

impl Config {
    pub fn step_size(&self, rate: f64) -> StepSize {
        StepSize { rate, weight_decay: self.optim.weight_decay, max_gradient_norm: self.optim.max_gradient_norm }
    }

    /// One clipped GRPO step on the groups that are mixed.
    pub fn grpo<'a>(
        &self,
        ranks: &Ranks,
        trainee: Trainee,
        groups: impl IntoIterator<Item = &'a Group>,
        rate: f64,
    ) -> Result<Update> {
        let examples = groups.into_iter().filter_map(|group| Some((group.rank, group.example()?))).collect();
        let loss = Loss {
            temperature: self.sampling.temperature as f32,
            clip: self.optim.clip as f32,
            dropout: None,
            per_sequence: self.optim.loss == LossUnit::Sequence,
            kl: self.optim.kl as f32,
        };
        descend(ranks, trainee, examples, &loss, self.step_size(rate))
    }
}
