//! The sampler's activations, kept so that an update on the same weights needs no forward pass.

use crate::{Place, Request, Retain, Sampling, activations::Activations, ready_adapter::Weights};
use anyhow::Result;
use std::collections::HashMap;
use stretch_kernels::{FastPath, Stash};

type ByTokens<T> = HashMap<Vec<u32>, T>;

/// The first slots of a request.
struct Starts {
    prompt: u32,
    /// Each answer has room for the most new tokens, and begins with the prompt's last token.
    answers: u32,
}

pub(crate) struct Kept {
    pub layers: Vec<Stash>,
    /// The last layer's output.
    pub hidden: Stash,
    /// For the first requests, as many as fit.
    starts: Vec<Starts>,
    new_tokens: u32,
    /// The first slot of each finished prompt and answer. Equal ones have equal activations, so any copy serves.
    places: ByTokens<(u32, ByTokens<u32>)>,
}

impl Kept {
    /// `None` if nothing is to be kept, or can be.
    pub fn for_requests(policy: Weights, requests: &[Request], sampling: &Sampling) -> Result<Option<Self>> {
        let engine = &policy.base.engine;
        let architecture = &policy.base.architecture;
        let is_exact_cpu = !engine.is_gpu() && !engine.fast_paths().has(FastPath::Fp8);
        let is_wanted = sampling.retain == Retain::Activations && is_exact_cpu;
        let Some(adapter) = policy.adapter.filter(|_| is_wanted) else { return Ok(None) };

        let mut starts = Vec::new();
        let mut slots = 0;
        for request in requests {
            let answers = slots + request.prompt.len();
            let end = answers + request.keys.len() * sampling.max_new_tokens;
            let longest = request.prompt.len() + sampling.max_new_tokens;
            let may_change_angles = architecture.context_outgrown_by(longest).is_some();
            if end > policy.limits.reused_tokens || !request.so_far.is_empty() || may_change_angles {
                break;
            }
            starts.push(Starts { prompt: slots as u32, answers: answers as u32 });
            slots = end;
        }
        if starts.is_empty() {
            return Ok(None);
        }
        let stash =
            |mixer: &_| engine.stash(slots, Activations::costly_width(architecture, *mixer, adapter.shape.rank), false);
        Ok(Some(Self {
            layers: architecture.layers.iter().map(stash).collect::<Result<_>>()?,
            hidden: engine.stash(slots, architecture.hidden, true)?,
            starts,
            new_tokens: sampling.max_new_tokens as u32,
            places: HashMap::new(),
        }))
    }

    pub fn prompt_slot(&self, request: usize) -> Option<u32> {
        Some(self.starts.get(request)?.prompt)
    }

    pub fn answer_slot(&self, Place { request, answer }: Place) -> Option<u32> {
        Some(self.starts.get(request)?.answers + answer as u32 * self.new_tokens)
    }

    pub fn record(&mut self, prompt: &[u32], prompt_slot: u32, answer: &[u32], answer_slot: u32) {
        let (_, answers) = self.places.entry(prompt.into()).or_insert((prompt_slot, HashMap::new()));
        answers.insert(answer.into(), answer_slot);
    }

    /// The slot of each token of the prompt, and of each answer's first. `None` unless all were kept.
    pub fn find<'a>(&self, prompt: &[u32], answers: impl Iterator<Item = &'a [u32]>) -> Option<(Vec<u32>, Vec<u32>)> {
        let (start, places) = self.places.get(prompt)?;
        let answer_slots: Vec<u32> = answers.map(|ids| places.get(ids).copied()).collect::<Option<_>>()?;
        let prompt_slots = (*start..).take(prompt.len() - 1).chain([*answer_slots.first()?]).collect();
        Some((prompt_slots, answer_slots.into_iter().map(|slot| slot + 1).collect()))
    }
}
