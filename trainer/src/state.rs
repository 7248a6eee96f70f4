//! Exactly what a checkpoint holds.

use crate::{heldout::Heldout, replay::Buffer, reward::KindCounts};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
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
    #[serde(default)]
    pub kind_counts: KindCounts,
    pub heldout: Heldout,
    /// The lengths of metrics.jsonl and transcripts.jsonl.
    pub log_bytes: [u64; 2],
}

/// Each role has its own moments. The warm-up borrows replay's.
pub struct Optimisers {
    pub scaffolder: Optimiser,
    pub learner: Optimiser,
    pub supervised: Optimiser,
    /// Where the Scaffolder trains an adapter of its own.
    pub scaffolder_replay: Option<Optimiser>,
}

pub struct State {
    pub progress: Progress,
    pub policy: Policy,
    pub optimisers: Optimisers,
    /// A frozen or separate Scaffolder, from the start of self-play.
    pub scaffolder: Option<Policy>,
    /// The Learner at the start of the last `stretch.snapshot_lag` steps, oldest first.
    pub past_learners: VecDeque<Policy>,
}

impl State {
    pub fn new(policy: Policy) -> Result<Self> {
        let fresh = || Optimiser::new(&policy);
        let optimisers =
            Optimisers { scaffolder: fresh()?, learner: fresh()?, supervised: fresh()?, scaffolder_replay: None };
        Ok(Self { progress: Progress::default(), policy, optimisers, scaffolder: None, past_learners: VecDeque::new() })
    }

    /// What all ranks must hold alike, by name.
    pub fn checksums(&self) -> Result<Vec<(String, String)>> {
        let mut adapters = crc32fast::Hasher::new();
        for policy in [&self.policy].into_iter().chain(&self.scaffolder) {
            adapters.update(
                policy.adapter()?.values()?.into_iter().map(f32::to_le_bytes).collect::<Vec<_>>().as_flattened(),
            );
        }
        let all = [
            ("adapter", adapters.finalize()),
            ("replay buffer", crc32fast::hash(&postcard::to_stdvec(&self.progress.buffer)?)),
        ];
        Ok(all.map(|(name, sum)| (format!("the checksum of the {name}"), format!("{sum:08x}"))).into())
    }

    pub fn remember_learner(&mut self, lag: usize) -> Result<()> {
        if lag > 0 {
            self.past_learners.push_back(self.policy.snapshot()?);
        }
        self.past_learners.drain(..self.past_learners.len().saturating_sub(lag));
        Ok(())
    }
}
