//! The memory plan: what a job needs at its largest, and the limits that keep it within a budget.

mod costs;
mod phases;
#[cfg(test)]
mod tests;

use crate::{Architecture, LoraShape};
use anyhow::{Result, ensure};
use costs::Costs;
use std::fmt;
use stretch_kernels::{FastPaths, Precision};

/// Where memory is short, the logits are made in smaller pieces.
const GPU_HEAD_ROWS: [usize; 4] = [1024, 512, 256, 128];
const GPU_MIN_HEAD_ROWS: usize = 64;
const CPU_HEAD_ROWS: usize = 192;

/// A tenth is left for the allocator's waste.
const USABLE_SHARE: f64 = 0.9;
/// The most of a GPU's spare memory that each may take.
const HEAD_SHARE: f64 = 0.1;
const SAMPLER_SHARE: f64 = 0.8;
const SAMPLER_SHARE_IN_TRAINING: f64 = 0.5;

const GIB: f64 = (1u64 << 30) as f64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens packed into one pass, unless one group has more. This sets the order in which gradients add up.
    pub micro_batch_tokens: usize,
    /// A group with more tokens is split, and each part computes the prompt.
    pub group_tokens: usize,
    /// A batch with more tokens recomputes each layer in the backward pass.
    pub kept_tokens: usize,
    /// Slots in the sampler's cache, unless one answer needs more.
    pub cache_tokens: usize,
    /// The sampler's slots for the states of delta nets. Each running answer takes one, and so does its prompt.
    pub states: usize,
    /// Answers that advance together.
    pub rows: usize,
    /// Tokens whose activations the sampler keeps for the update.
    pub reused_tokens: usize,
    /// Rows whose logits exist at once.
    pub head_rows: usize,
}

#[derive(Clone, Copy)]
pub struct Hardware {
    pub gpu: bool,
    pub precision: Precision,
    /// Those that are on, and have not failed their check.
    pub fast: FastPaths,
    pub bytes: u64,
}

/// The largest work that a job may do.
#[derive(Clone, Copy, Default)]
pub struct Workload {
    pub prompt_tokens: usize,
    pub new_tokens: usize,
    /// Answers to one prompt.
    pub group: usize,
    /// Prompts sampled together.
    pub prompts: usize,
    pub lora: Option<LoraShape>,
    /// 0 if nothing is trained.
    pub optimisers: usize,
    /// Adapter-sized arrays beyond the usual, such as a separate Scaffolder's.
    pub more_arrays: usize,
    /// `None` takes what suits the device.
    pub micro_batch_tokens: Option<usize>,
    /// Room for the sampler's activations, on a CPU.
    pub reuse_gib: f64,
}

pub struct Plan {
    pub limits: Limits,
    /// Of `limits.rows`, those that there are states for.
    running_rows: usize,
    weights: f64,
    adapter: f64,
    runtime: f64,
    reused: f64,
    sampling: f64,
    update: f64,
    budget: f64,
    recomputes: bool,
}

/// The bytes that are left for sampling and the update.
fn spare(costs: &Costs) -> f64 {
    let fixed = costs.weights() + costs.adapter() + costs.runtime() + costs.reused();
    (costs.hardware.bytes as f64 - fixed).max(0.0) * USABLE_SHARE
}

impl Plan {
    pub fn new(architecture: &Architecture, hardware: Hardware, work: Workload) -> Self {
        let costs = Costs { architecture, hardware, work };
        if !hardware.gpu {
            return Self::with_head_rows(&costs, CPU_HEAD_ROWS);
        }
        for head_rows in GPU_HEAD_ROWS {
            let plan = Self::with_head_rows(&costs, head_rows);
            if plan.fits() && costs.head(head_rows) <= HEAD_SHARE * spare(&costs) {
                return plan;
            }
        }
        Self::with_head_rows(&costs, GPU_MIN_HEAD_ROWS)
    }

    fn with_head_rows(costs: &Costs, head_rows: usize) -> Self {
        let spare = spare(costs);
        let (sampler, update) = if costs.hardware.gpu {
            // The sampler stays while the update runs, so they divide the memory.
            let share = if costs.trains() { SAMPLER_SHARE_IN_TRAINING } else { SAMPLER_SHARE };
            let least_update = costs.plan_update(0.0, head_rows).bytes;
            let sampler = costs.plan_sampler(f64::min(share * spare, spare - least_update));
            let update = costs.plan_update(spare - sampler.bytes, head_rows);
            (sampler, update)
        } else {
            // They take turns, so each may have all of it.
            let update = costs.plan_update(spare, head_rows);
            (costs.plan_sampler(spare - costs.prefill(update.micro_batch_tokens)), update)
        };
        let sampler_during_update = if costs.hardware.gpu && costs.trains() { sampler.bytes } else { 0.0 };

        Self {
            limits: Limits {
                micro_batch_tokens: update.micro_batch_tokens,
                group_tokens: update.group_tokens,
                kept_tokens: update.kept_tokens,
                cache_tokens: sampler.cache_tokens,
                states: sampler.states,
                rows: sampler.rows,
                reused_tokens: costs.reused_tokens(),
                head_rows,
            },
            running_rows: sampler.running_rows(costs.work.group),
            weights: costs.weights(),
            adapter: costs.adapter(),
            runtime: costs.runtime(),
            reused: costs.reused(),
            sampling: sampler.bytes + costs.prefill(update.micro_batch_tokens),
            update: update.bytes + sampler_during_update,
            budget: costs.hardware.bytes as f64,
            recomputes: update.recomputes,
        }
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak() as u64
    }

    fn peak(&self) -> f64 {
        self.weights + self.adapter + self.runtime + self.reused + self.sampling.max(self.update)
    }

    fn fits(&self) -> bool {
        self.peak() <= self.budget
    }

    pub fn check(&self) -> Result<()> {
        // Rounded apart, so that the two never read the same.
        let needed = (self.peak() / GIB * 10.0).ceil() / 10.0;
        let available = (self.budget / GIB * 10.0).floor() / 10.0;
        ensure!(
            self.fits(),
            "this cannot fit in memory: it needs {needed:.1} GiB and has {available:.1}. Take a smaller model or a larger device, \
             or fewer and shorter answers (stretch.m, sampling.max_new_tokens, sampling.max_prompt_tokens){}",
            if self.reused > 0.0 { ", or set memory.reuse_gib = 0" } else { "" }
        );
        Ok(())
    }
}

fn write_line(f: &mut fmt::Formatter, name: &str, bytes: f64, note: &str) -> fmt::Result {
    let line = format!("  {name:<26}{:>7.1} GiB  {note}", bytes / GIB);
    writeln!(f, "{}", line.trim_end())
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Limits { micro_batch_tokens, kept_tokens, cache_tokens, states, .. } = self.limits;
        let rows = self.running_rows;
        let states = if states > 0 { format!(" and {states} states") } else { String::new() };
        let sampling_note = format!("a cache of {cache_tokens} tokens{states}, for up to {rows} rows");
        let update_note = if self.recomputes {
            format!("batches of {micro_batch_tokens} tokens, recomputed by layer above {kept_tokens}")
        } else {
            format!("batches of {micro_batch_tokens} tokens, no recomputation")
        };
        let verdict = if self.fits() { "fits" } else { "does not fit" };
        let peak_note = format!("{verdict} in {:.1} GiB", self.budget / GIB);

        write_line(f, "frozen weights", self.weights, "")?;
        write_line(f, "adapter and optimisers", self.adapter, "")?;
        write_line(f, "runtime", self.runtime, "")?;
        write_line(f, "the sampler's activations", self.reused, "")?;
        write_line(f, "while sampling", self.sampling, &sampling_note)?;
        write_line(f, "while updating", self.update, &update_note)?;
        write_line(f, "peak", self.peak(), &peak_note)
    }
}
