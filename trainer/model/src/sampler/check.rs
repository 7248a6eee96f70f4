//! Tries a GPU's whole sampler on the loaded weights: pages, graphs and all kernels together.

use super::{Request, Retain, Sampling};
use crate::Policy;
use anyhow::{Result, ensure};
use stretch_kernels::{Cut, PAGE, Row};

/// In nats a token. Rounding gives 0.01 to 0.2.
const MAX_GAP: f32 = 1.0;
const ANSWERS: u64 = 2;

impl Policy {
    /// The mean distance between the sampler's log-probabilities and the trainer's, on answers to a made-up prompt.
    pub(crate) fn sampler_gap(&self) -> Result<f32> {
        // The prompt fills more than a page, and the answers need a second look from the host.
        let half = (self.base.architecture.max_positions / 2).max(1);
        let prompt: Vec<u32> = (0..half.min(PAGE + 1)).map(|index| (index % self.base.tokens) as u32).collect();
        let max_new_tokens = half.min(Row::DRAWS + 1);
        let sampling =
            Sampling { temperature: 1.0, max_new_tokens, stop_tokens: &[], retain: Retain::Nothing, cut: Cut::NONE };
        let request = Request::new(prompt.clone(), (0..ANSWERS).collect());
        let mut gaps = Vec::new();
        for trace in self.sample(&[request], &sampling)?.concat() {
            let scored = self.logprobs(&prompt, &trace.ids)?;
            gaps.extend(trace.logprobs.iter().zip(scored).map(|(sampled, scored)| (sampled - scored).abs()));
        }
        Ok(gaps.iter().sum::<f32>() / gaps.len() as f32)
    }

    pub fn check_sampler(&self) -> Result<()> {
        if !self.base.engine.is_gpu() {
            return Ok(());
        }
        let gap = self.sampler_gap()?;
        ensure!(
            gap <= MAX_GAP,
            "on this GPU the sampler's log-probabilities are {gap:.2} from the trainer's, so its answers would be wrong. \
             Try gpu.fp8 = false, gpu.graphs = false or gpu.mma_decode = false"
        );
        Ok(())
    }
}
