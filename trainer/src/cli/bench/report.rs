//! What `stretch bench` prints.

use crate::{rollout::meter::Kernels, support::output::Stdout, train::metrics::SamplingMetrics};
use anyhow::Result;
use serde::Serialize;
use std::{collections::BTreeMap, io::Write};

#[derive(Serialize)]
pub struct Report {
    pub generate_s: f64,
    /// The part of that without the prompts, as a mean over the ranks.
    pub decode_s: f64,
    pub update_s: f64,
    pub step_s: f64,
    pub generated_tokens: usize,
    pub sampling: SamplingMetrics,
    pub ranks: usize,
    /// Parts of `step_s`, as means over the ranks. Memory and kernels are the first rank's.
    pub exchange_s: f64,
    pub waiting_s: f64,
    pub peak_rss_mib: i64,
    /// The most that was in use on the GPU, looked at every 20 ms.
    pub peak_gpu_mib: Option<u64>,
    pub planned_mib: u64,
    pub logprob_gap: Option<f64>,
    pub reused_tokens: usize,
    pub device: String,
    /// Those that were on, and passed their check.
    pub fast_paths: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Kernels>,
}

impl Report {
    pub fn print_json(&self) -> Result<()> {
        Ok(writeln!(Stdout, "{}", serde_json::to_string(self)?)?)
    }

    pub fn print_text(&self) -> Result<()> {
        let Self { device, generate_s, update_s, step_s, ranks, exchange_s, waiting_s, planned_mib, .. } = self;
        writeln!(Stdout, "{device}")?;
        writeln!(Stdout, "generate {generate_s:.2} s, update {update_s:.2} s, step {step_s:.2} s")?;
        let SamplingMetrics { passes, decode_steps, .. } = self.sampling;
        writeln!(Stdout, "{} tokens in {decode_steps} decode steps; passes: {passes}", self.generated_tokens)?;
        if *ranks > 1 {
            writeln!(Stdout, "{ranks} ranks, each with {exchange_s:.2} s in exchange and {waiting_s:.2} s waiting")?;
        }
        let peak = self.peak_gpu_mib.unwrap_or(self.peak_rss_mib as u64);
        writeln!(Stdout, "peak memory {peak} MiB, of {planned_mib} planned")?;
        if let Some(kernels) = &self.kernels {
            print_kernels("generate", &kernels.generate)?;
            print_kernels("update", &kernels.update)?;
        }
        Ok(())
    }
}

fn print_kernels(phase: &str, kernels: &BTreeMap<&'static str, f64>) -> Result<()> {
    for (name, seconds) in kernels {
        writeln!(Stdout, "{phase:<9} {name:<19}{seconds:>8.3} s")?;
    }
    Ok(())
}
