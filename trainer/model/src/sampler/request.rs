//! What the sampler is asked for, and what that took.

use serde::{Deserialize, Serialize};
use std::ops::AddAssign;
use stretch_kernels::Cut;

/// A prompt, and a key for each answer wanted. An answer depends on its key, never on its place in a batch.
pub struct Request {
    /// Neighbours with equal prompts share it in the cache.
    pub prompt: Vec<u32>,
    /// In a dialogue, all that has been said since the prompt.
    pub so_far: Vec<u32>,
    pub keys: Vec<u64>,
}

impl Request {
    pub fn new(prompt: Vec<u32>, keys: Vec<u64>) -> Self {
        Self { prompt, so_far: Vec::new(), keys }
    }

    /// All that an answer follows.
    pub fn context(&self) -> Vec<u32> {
        [&self.prompt[..], &self.so_far].concat()
    }

    /// The prompt but for its last token, which each row reads by itself in order to draw its first.
    pub(super) fn shared(&self) -> &[u32] {
        &self.prompt[..self.prompt.len() - 1]
    }

    /// The most tokens that a row has after the shared ones, in this turn or a later one.
    pub(super) fn own_tokens(&self, new_tokens: usize, longest_dialogue: usize) -> usize {
        let most_said = longest_dialogue.saturating_sub(self.prompt.len());
        1 + self.so_far.len().max(most_said) + new_tokens
    }
}

/// What outlasts a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Retain {
    Nothing,
    /// For the policy's next `gradient`, as far as `Limits::reused_tokens` allows.
    Activations,
    /// For the dialogues' next messages, as far as the cache has room.
    Cache,
}

#[derive(Clone, Copy)]
pub struct Sampling<'a> {
    /// 0 takes the likeliest token.
    pub temperature: f32,
    pub cut: Cut,
    pub max_new_tokens: usize,
    pub stop_tokens: &'a [u32],
    pub retain: Retain,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Effort {
    /// Calls that had something to sample.
    pub passes: usize,
    pub decode_steps: usize,
    pub decode_seconds: f64,
    pub drawn_tokens: usize,
    /// Those of prompts and dialogues that the cache did not hold.
    pub read_tokens: usize,
}

impl Effort {
    /// The rows that drew a token in a decode step.
    pub fn mean_rows(self) -> Option<f64> {
        (self.decode_steps > 0).then(|| self.drawn_tokens as f64 / self.decode_steps as f64)
    }
}

impl AddAssign for Effort {
    fn add_assign(&mut self, more: Self) {
        self.passes += more.passes;
        self.decode_steps += more.decode_steps;
        self.decode_seconds += more.decode_seconds;
        self.drawn_tokens += more.drawn_tokens;
        self.read_tokens += more.read_tokens;
    }
}
