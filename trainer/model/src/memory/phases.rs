//! How large sampling and the update may grow in the memory that each is given.

use super::costs::Costs;
use crate::sampler::{LOOKAHEAD, MIN_STATES, padded_rows};
use stretch_kernels::{FastPath, PAGE};

/// On a GPU, a pass of this many tokens fills the card, and a longer one gains nothing.
const GPU_BATCH_TOKENS: usize = 16_384;
const GPU_MIN_BATCH_TOKENS: usize = 512;
/// Fewer cost hardly less, and a dialogue's new tokens are read so many at a time.
const GPU_MIN_ROWS: usize = 64;

/// The most of the sampler's cache that the states of delta nets may take.
const STATE_SHARE: f64 = 0.5;

const CPU_BATCH_TOKENS: usize = 768;
const CPU_MIN_GROUP_TOKENS: usize = 4096;
const CPU_ROWS: usize = 192;

pub(super) struct UpdatePlan {
    pub micro_batch_tokens: usize,
    pub group_tokens: usize,
    pub kept_tokens: usize,
    pub recomputes: bool,
    pub bytes: f64,
}

pub(super) struct SamplerPlan {
    pub rows: usize,
    pub cache_tokens: usize,
    pub states: usize,
    /// The cache and the buffers of a step.
    pub bytes: f64,
}

impl SamplerPlan {
    /// With delta nets, each running answer takes a state, and so does the prompt of each `group` of them.
    pub fn running_rows(&self, group: usize) -> usize {
        if self.states == 0 {
            return self.rows;
        }
        let prompts = self.states.div_ceil(1 + group.max(1));
        self.rows.min(self.states - prompts)
    }
}

fn in_pages(tokens: usize) -> usize {
    tokens.next_multiple_of(PAGE)
}

impl Costs<'_> {
    /// On a CPU, batches do not depend on free memory, so that results do not. A GPU takes the most whose tapes fit.
    fn micro_batch_tokens(&self, room: f64) -> usize {
        if let Some(tokens) = self.work.micro_batch_tokens {
            return tokens;
        }
        if !self.hardware.gpu {
            return CPU_BATCH_TOKENS;
        }
        let fitting = (room / (self.working_per_token() + self.tapes_per_token())) as usize;
        fitting.clamp(GPU_MIN_BATCH_TOKENS, GPU_BATCH_TOKENS)
    }

    pub fn plan_update(&self, spare: f64, head_rows: usize) -> UpdatePlan {
        let head = self.head(head_rows);
        let room = spare - head;

        let micro_batch_tokens = self.micro_batch_tokens(room);
        let group_tokens =
            if self.hardware.gpu { micro_batch_tokens } else { micro_batch_tokens.max(CPU_MIN_GROUP_TOKENS) };
        let group_part_tokens = self.largest_group_tokens().min(group_tokens);
        let one_answer_tokens = self.packed_tokens(1);
        let batch_tokens = micro_batch_tokens.max(group_part_tokens).max(one_answer_tokens) as f64;

        let working = self.working_per_token() * batch_tokens;
        let fitting_tokens = (room - working) / self.stored_per_token();
        let kept_tokens = fitting_tokens.clamp(0.0, batch_tokens).round();
        // A layer stores its tape or, where it will be recomputed, only its input.
        let tapes = kept_tokens * self.stored_per_token();
        let inputs =
            batch_tokens * (self.architecture.layers.len() * self.architecture.hidden) as f64 * self.activation();
        let stored = tapes.max(inputs);

        UpdatePlan {
            micro_batch_tokens,
            group_tokens,
            kept_tokens: kept_tokens as usize,
            recomputes: self.trains() && kept_tokens < batch_tokens,
            bytes: if self.trains() { head + working + stored } else { 0.0 },
        }
    }

    fn answers(&self) -> usize {
        self.work.prompts * self.work.group.max(1)
    }

    /// On a GPU, as many as could start within `room`.
    fn rows(&self, room: f64) -> usize {
        if !self.hardware.gpu {
            return CPU_ROWS;
        }
        let first_tokens = in_pages(1 + self.work.new_tokens.min(LOOKAHEAD));
        let cached = f64::max(first_tokens as f64 * self.cache_slot(), self.state_slot() / STATE_SHARE);
        let fitting = (room / (self.decode_per_row() + cached)) as usize;
        // Half of the logits that a 32-bit index can reach, to leave room for padding.
        let indexable = i32::MAX as usize / 2 / self.architecture.vocabulary;
        self.answers().min(fitting).min(indexable).max(GPU_MIN_ROWS)
    }

    pub fn plan_sampler(&self, room: f64) -> SamplerPlan {
        let rows = self.rows(room);
        let buffer_rows = if self.hardware.gpu { rows } else { rows.min(self.answers()) };
        let buffers = padded_rows(buffer_rows, self.takes(FastPath::Fp8)) as f64 * self.decode_per_row();

        let group = self.work.group.max(1);
        let prompt_tokens = in_pages(self.work.prompt_tokens);
        let answer_tokens = in_pages(1 + self.work.new_tokens);
        let running_groups = self.work.prompts.min(rows.div_ceil(group));
        let useful_tokens = running_groups * (prompt_tokens + group * answer_tokens);
        let useful_states = running_groups * (1 + group);
        let fitting_states = (STATE_SHARE * (room - buffers) / self.state_slot()) as usize;
        let states = if self.state_slot() > 0.0 { fitting_states.min(useful_states).max(MIN_STATES) } else { 0 };
        let beside_cache = buffers + states as f64 * self.state_slot();

        let fitting_tokens = ((room - beside_cache) / self.cache_slot()) as usize / PAGE * PAGE;
        let cache_tokens = fitting_tokens.min(useful_tokens).max(prompt_tokens + answer_tokens);
        SamplerPlan { rows, cache_tokens, states, bytes: beside_cache + cache_tokens as f64 * self.cache_slot() }
    }
}
