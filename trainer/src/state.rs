//! Exactly what a checkpoint holds.

use crate::{heldout::Heldout, replay::Buffer};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use stretch_model::{Optimiser, Policy};

pub const OPTIMISERS: usize = 3;

/// All but the tensors. A field added later needs a default, so that older checkpoints still open.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub warmup_step: usize,
    pub step: usize,
    pub generated_tokens: usize,
    pub skipped_contexts: usize,
    /// How far generated problems have grown, and the steps in a row that they have been too easy.
    pub level: usize,
    pub easy_steps: usize,
    /// Steps in a row without a mixed group.
    pub flat_steps: usize,
    pub buffer: Buffer,
    pub heldout: Heldout,
    /// The lengths of metrics.jsonl and transcripts.jsonl.
    pub log_bytes: [u64; 2],
}

/// Each role has its own moments. The warm-up borrows replay's.
pub struct Optimisers {
    pub scaffolder: Optimiser,
    pub learner: Optimiser,
    pub supervised: Optimiser,
}

pub struct State {
    pub progress: Progress,
    pub policy: Policy,
    pub optimisers: Optimisers,
    /// With `stretch.scaffolder = "frozen"`, the policy as it was before self-play.
    pub frozen_scaffolder: Option<Policy>,
}

impl State {
    pub fn new(policy: Policy) -> Result<Self> {
        let fresh = || Optimiser::new(&policy);
        let optimisers = Optimisers { scaffolder: fresh()?, learner: fresh()?, supervised: fresh()? };
        Ok(Self { progress: Progress::default(), policy, optimisers, frozen_scaffolder: None })
    }
}
