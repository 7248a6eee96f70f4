//! What the loss is computed on: a prompt, and continuations with their weights.

use std::ops::Range;

/// The log-probability of each token, with the weights that sampled it.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampled {
    /// As the sampler computed them.
    pub logprobs: Vec<f32>,
    /// As the trainer computes them. `None` if those weights are the ones being trained.
    pub before: Option<Vec<f32>>,
}

impl Sampled {
    /// By the weights that are being trained.
    pub fn on_policy(logprobs: Vec<f32>) -> Self {
        Self { logprobs, before: None }
    }

    pub(crate) fn covers(&self, ids: &[u32]) -> bool {
        self.logprobs.len() == ids.len() && self.before.as_ref().is_none_or(|before| before.len() == ids.len())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Continuation {
    pub ids: Vec<u32>,
    /// The advantage in GRPO, 1 in SFT.
    pub weight: f32,
    /// With this the loss is the clipped ratio; without, cross-entropy.
    pub sampled: Option<Sampled>,
    /// Runs of `ids` that are read but not trained on.
    pub given: Vec<Range<usize>>,
}

impl Continuation {
    pub(crate) fn trains(&self, index: usize) -> bool {
        !self.given.iter().any(|run| run.contains(&index))
    }
}

#[derive(Clone, Debug)]
pub struct Example {
    pub prompt: Vec<u32>,
    pub continuations: Vec<Continuation>,
}

impl Example {
    pub fn supervised(prompt: Vec<u32>, ids: Vec<u32>) -> Self {
        Self::supervised_except(prompt, ids, Vec::new())
    }

    pub fn supervised_except(prompt: Vec<u32>, ids: Vec<u32>, given: Vec<Range<usize>>) -> Self {
        Self { prompt, continuations: vec![Continuation { ids, weight: 1.0, sampled: None, given }] }
    }
}

/// What a loss is a mean over.
#[derive(Clone, Copy)]
pub struct Count {
    pub tokens: usize,
    pub(crate) continuations: usize,
}

impl Count {
    pub fn of<'a>(examples: impl IntoIterator<Item = &'a Example>) -> Self {
        let all = examples.into_iter().flat_map(|example| &example.continuations);
        let trained: Vec<usize> = all.map(|c| (0..c.ids.len()).filter(|i| c.trains(*i)).count()).collect();
        Self { tokens: trained.iter().sum(), continuations: trained.len() }
    }
}
