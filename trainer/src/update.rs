//! One optimiser step, for GRPO and SFT alike.

use crate::{config::LossUnit, group::Group};
use anyhow::Result;
use serde::Serialize;
use stretch_model::{Example, Loss, Optimiser, Policy, StepSize};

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

pub fn descend(
    policy: &mut Policy,
    optimiser: &mut Optimiser,
    examples: &[Example],
    loss: &Loss,
    size: StepSize,
) -> Result<Update> {
    if examples.is_empty() {
        return Ok(Update::default());
    }
    let gradient = policy.gradient(examples, loss)?;
    let step = optimiser.step(policy, &gradient, size)?;
    if !step.taken {
        eprintln!("warning: the gradient was not finite, so no step was taken");
    }
    Ok(Update {
        updated: step.taken,
        non_finite_gradient: !step.taken,
        trained_tokens: gradient.tokens,
        reused_tokens: gradient.reused_tokens,
        loss: Some(gradient.loss),
        kl: gradient.kl,
        gradient_norm: Some(step.gradient_norm),
        logprob_gap: Some(gradient.logprob_gap),
    })
}

impl crate::config::Config {
    pub fn step_size(&self, rate: f64) -> StepSize {
        StepSize { rate, weight_decay: self.optim.weight_decay, max_gradient_norm: self.optim.max_gradient_norm }
    }

    /// One clipped GRPO step on the groups that are mixed.
    pub fn grpo<'a>(
        &self,
        policy: &mut Policy,
        optimiser: &mut Optimiser,
        groups: impl IntoIterator<Item = &'a Group>,
        rate: f64,
    ) -> Result<Update> {
        let examples: Vec<Example> = groups.into_iter().filter_map(Group::example).collect();
        let loss = Loss {
            temperature: self.sampling.temperature as f32,
            clip: self.optim.clip as f32,
            dropout: None,
            per_sequence: self.optim.loss == LossUnit::Sequence,
            kl: self.optim.kl as f32,
        };
        descend(policy, optimiser, &examples, &loss, self.step_size(rate))
    }
}
