//! A run's adapter as it was at an earlier step.

use crate::store::{
    checkpoint::{Checkpoint, name_of_step},
    layout::{BEST, CHECKPOINTS, WARMUP},
    summary::Summary,
};
use anyhow::{Context, Result};
use std::{path::Path, str::FromStr};
use stretch_model::{Adapter, Architecture};

#[derive(Clone, Copy)]
pub enum Step {
    Numbered(usize),
    Best,
}

impl FromStr for Step {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "best" {
            Ok(Self::Best)
        } else {
            text.parse().map(Self::Numbered).or(Err("expected a number, or `best`"))
        }
    }
}

impl Step {
    /// With the step's number.
    pub fn adapter(self, run: &Path, architecture: &Architecture) -> Result<(usize, Adapter)> {
        let best = Summary::read(run)?.and_then(|summary| summary.heldout.best);
        let step = match self {
            Self::Numbered(step) => step,
            Self::Best => {
                let best = best.as_ref().context("the run has no best step: it has no held-out score")?;
                log::info!("Step {} has the best mean reward, {:.3}. {}", best.step, best.score, best.note);
                best.step
            }
        };
        // While it is there, the checkpoint is the surer: a run that was killed may not have written best/.
        let has_checkpoint = run.join(CHECKPOINTS).join(name_of_step(step)).exists();
        let adapter = match step {
            0 => Adapter::from_peft(&run.join(WARMUP), architecture)?,
            _ if !has_checkpoint && best.is_some_and(|best| best.step == step) => {
                Adapter::from_peft(&run.join(BEST), architecture)?
            }
            _ => Checkpoint::kept(&run.join(CHECKPOINTS), Some(step))?.adapter(architecture)?,
        };
        Ok((step, adapter))
    }
}
