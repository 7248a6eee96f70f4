//! Batched sampling. A prompt is computed and stored once for all its answers. Finished rows leave the batch, and
//! waiting ones take their place. Steps run on fixed buffers, and on a GPU follow each other without the host.

mod call;
mod check;
mod listener;
mod pages;
mod passes;
mod request;
mod scheduler;
mod sequence;
mod state;
#[cfg(test)]
pub(crate) mod tests;

pub use listener::{ByRequest, Listener, NextTurn, Place};
pub use request::{Effort, Request, Retain, Sampling};
pub(crate) use scheduler::LOOKAHEAD;
pub(crate) use state::{MIN_STATES, Sampler, padded_rows};

use crate::{Policy, Trace};
use anyhow::{Result, ensure};
use state::Capacity;

impl Policy {
    /// The answers to each request.
    pub fn sample(&self, requests: &[Request], sampling: &Sampling) -> Result<Vec<Vec<Trace>>> {
        let mut all = vec![Vec::new(); requests.len()];
        self.stream(requests, sampling, &mut ByRequest::new(requests, |index, traces| all[index] = traces))?;
        Ok(all)
    }

    /// Gives `listener` each answer as it ends. The next turns that it asks for join the running batch.
    pub fn stream(&self, requests: &[Request], sampling: &Sampling, listener: &mut dyn Listener) -> Result<Effort> {
        ensure!(sampling.max_new_tokens > 0, "at least one new token is needed");
        for request in requests {
            ensure!(!request.prompt.is_empty() && !request.keys.is_empty(), "a prompt is empty");
            self.base.check_tokens(&request.prompt)?;
            self.base.check_tokens(&request.so_far)?;
        }
        if sampling.retain == Retain::Activations {
            self.replace_kept(None);
        }
        if requests.is_empty() {
            return Ok(Effort::default());
        }
        self.base.engine.run(|| {
            let capacity = Capacity::needed(self.weights(), requests, sampling, listener.longest_dialogue());
            let reusable = self.replace_sampler(None).filter(|sampler| sampler.capacity.covers(&capacity));
            let mut sampler = match reusable {
                Some(sampler) => sampler,
                None => Sampler::new(&self.base, capacity)?,
            };
            // After an error its pages are in no known state, so it is not put back.
            let effort = call::run(&mut sampler, self, requests, sampling, listener)?;
            self.replace_sampler(Some(sampler));
            Ok(effort)
        })
    }
}
