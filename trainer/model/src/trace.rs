//! What was sampled.

use std::ops::Range;

/// An answer as it was sampled. It is never rebuilt from text.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Trace {
    /// With the stop token, if one came.
    pub ids: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// False if the token limit cut it off, or any turn of it.
    pub stopped: bool,
    /// In a dialogue, the runs of `ids` that the other side and the template wrote. Their log-probabilities are 0.
    pub given: Vec<Range<usize>>,
}

impl Trace {
    /// Adds what was said to the policy, and then its next turn.
    pub fn extend(&mut self, told: &[u32], turn: Self) {
        let start = self.ids.len();
        if !told.is_empty() {
            self.given.push(start..start + told.len());
        }
        self.ids.extend(told);
        self.logprobs.extend(std::iter::repeat_n(0.0, told.len()));

        self.ids.extend(turn.ids);
        self.logprobs.extend(turn.logprobs);
        let earlier_turns_stopped = self.stopped || start == 0;
        self.stopped = turn.stopped && earlier_turns_stopped;
    }
}
