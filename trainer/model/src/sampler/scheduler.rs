//! Which answers are in the batch, and which pages they have. No tensors.
//!
//! Sequences run in the order of their prompts. Where pages run out, the last gives up its own and waits, and
//! later reads its tokens again. The cache holds any one sequence whole, so the first always goes on.
//! One that outgrows LongRoPE's short context waits in the same way, and is read again with the long angles.

use super::{
    listener::{Listener, NextTurn, Place},
    pages::{Held, Pages, pages_for},
    request::{Request, Retain, Sampling},
    sequence::{Batch, Prompt, Sequence},
};
use crate::ready_adapter::Weights;
use anyhow::{Result, ensure};
use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    mem,
};
use stretch_kernels::Row;

/// A sequence starts only if all could then grow by this many tokens, so that few have to wait again.
pub(crate) const LOOKAHEAD: usize = 256;

pub(super) struct Scheduler<'a> {
    requests: &'a [Request],
    new_tokens: usize,
    pages: &'a mut Pages,
    max_rows: usize,
    /// The version of the weights, if pages are shelved for a next message.
    shelves_for: Option<u64>,
    /// The architecture's.
    short_context: Option<usize>,
    pub prompts: Vec<Prompt<'a>>,
    waiting: VecDeque<Sequence>,
    pub running: Vec<Sequence>,
}

#[derive(Hash)]
enum Part {
    Prompt,
    Own,
}

/// For the shelf.
fn label(version: u64, prompt: &Prompt, part: Part) -> u64 {
    let mut hasher = DefaultHasher::new();
    (version, prompt.ids, prompt.first_place, part).hash(&mut hasher);
    hasher.finish()
}

impl<'a> Scheduler<'a> {
    pub fn new(
        requests: &'a [Request],
        sampling: &Sampling,
        policy: Weights,
        max_rows: usize,
        pages: &'a mut Pages,
    ) -> Self {
        let is_dialogue = sampling.retain == Retain::Cache;
        pages.start_call(is_dialogue);
        let mut scheduler = Self {
            requests,
            new_tokens: sampling.max_new_tokens,
            pages,
            max_rows,
            shelves_for: is_dialogue.then_some(policy.version),
            short_context: policy.base.architecture.short_context(),
            prompts: Vec::new(),
            waiting: VecDeque::new(),
            running: Vec::with_capacity(max_rows),
        };
        for (request, asked) in requests.iter().enumerate() {
            if scheduler.prompts.last().is_none_or(|last| last.ids != asked.shared()) {
                for first_place in [0].into_iter().chain(scheduler.short_context).map(|place| place as u32) {
                    scheduler.prompts.push(Prompt {
                        ids: asked.shared(),
                        request,
                        first_place,
                        held: Held::default(),
                        running: 0,
                    });
                }
            }
            for (answer, &key) in asked.keys.iter().enumerate() {
                let turn = NextTurn { place: Place { request, answer }, so_far: asked.so_far.clone(), key };
                scheduler.waiting.push_back(scheduler.sequence(turn));
            }
        }
        scheduler
    }

    fn sequence(&self, turn: NextTurn) -> Sequence {
        let request = turn.place.request;
        let next_prompt = self.prompts.partition_point(|prompt| prompt.request <= request);
        let prompt = next_prompt - 1 - usize::from(self.short_context.is_some());
        let ids = &self.requests[request].prompt;
        let mut sequence = Sequence::new(turn, prompt, ids[ids.len() - 1], self.new_tokens);
        sequence.prompt += usize::from(self.has_outgrown_short_angles(&sequence));
        sequence
    }

    /// The steps that it can take before it needs LongRoPE's long angles. `None` if it never will, or has them.
    fn short_steps_left(&self, sequence: &Sequence) -> Option<usize> {
        let prompt = &self.prompts[sequence.prompt];
        let context = self.short_context.filter(|_| prompt.first_place == 0)?;
        Some(context.saturating_sub(prompt.ids.len() + sequence.last()))
    }

    fn has_outgrown_short_angles(&self, sequence: &Sequence) -> bool {
        self.short_steps_left(sequence) == Some(0)
    }

    /// Of so many steps, those that every running sequence can take with the angles that it has.
    pub fn steps_possible(&self, steps: usize) -> usize {
        self.running.iter().filter_map(|sequence| self.short_steps_left(sequence)).fold(steps, usize::min)
    }

    /// It goes before those that wait, while its pages are still on the shelf.
    pub fn resume(&mut self, turn: NextTurn) {
        self.pages.evicts_oldest = true;
        self.waiting.push_front(self.sequence(turn));
    }

    pub fn is_finished(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Starts waiting sequences while there is room. Returns the prompts that must be read for them.
    pub fn admit(&mut self) -> Vec<usize> {
        let to_come = |sequence: &Sequence| pages_for(sequence.length_after(LOOKAHEAD)) - sequence.held.pages.len();
        let promised: usize = self.running.iter().map(to_come).sum();
        let mut spare = self.pages.available().saturating_sub(promised);
        let mut spare_states = self.pages.available_states();
        let mut unread = Vec::new();
        while self.running.len() < self.max_rows
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            let prompt = &self.prompts[sequence.prompt];
            let needed = pages_for(prompt.ids.len()) - prompt.held.pages.len() + to_come(&sequence);
            let needed_states = 1 + usize::from(prompt.running == 0);
            if needed > spare || needed_states > spare_states {
                self.waiting.push_front(sequence);
                break;
            }
            spare -= needed;
            spare_states -= needed_states;
            if !self.allocate(&mut sequence) {
                unread.push(sequence.prompt);
            }
            // A batch lists a prompt's pages once, for neighbours.
            let place = self.running.partition_point(|other| other.prompt <= sequence.prompt);
            self.running.insert(place, sequence);
        }
        unread
    }

    /// Gives it and its prompt room for the tokens that they have. False if the prompt is yet to be read.
    fn allocate(&mut self, sequence: &mut Sequence) -> bool {
        let prompt = &mut self.prompts[sequence.prompt];
        if let Some(version) = self.shelves_for {
            let earlier = sequence.earlier_tokens();
            (sequence.held, sequence.cached) = self.pages.unshelve(label(version, prompt, Part::Own), &earlier);
            if prompt.running == 0 {
                (prompt.held, _) = self.pages.unshelve(label(version, prompt, Part::Prompt), prompt.ids);
            }
        }
        let is_read = prompt.held.pages.len() == pages_for(prompt.ids.len());
        prompt.running += 1;
        sequence.reserve();
        let length = sequence.length_after(0);
        let fits = self.pages.grow(&mut prompt.held, prompt.ids.len()) && self.pages.grow(&mut sequence.held, length);
        assert!(fits, "`admit` counted the pages");
        is_read
    }

    /// A row for each token that a running sequence has and the cache lacks, as far as they fit. They draw nothing.
    pub fn fill_with_unread(&mut self, batch: &mut Batch) {
        batch.clear();
        for sequence in &mut self.running {
            let room = self.max_rows - batch.rows.len();
            let places = sequence.cached..sequence.last().min(sequence.cached + room);
            if places.is_empty() {
                continue;
            }
            sequence.cached = places.end;
            let mut row = batch.list(sequence, &self.prompts[sequence.prompt]);
            for place in places {
                row.own_length = place as u32 + 1;
                row.last_id = sequence.token(place);
                batch.rows.push(row);
            }
        }
    }

    /// The running sequences, with pages for so many steps.
    pub fn fill_for_steps(&mut self, batch: &mut Batch, steps: usize) {
        batch.clear();
        while let Some(sequence) = self.running.get_mut(batch.rows.len()) {
            let length = sequence.length_after(steps);
            if self.pages.grow(&mut sequence.held, length) {
                let row = batch.list(sequence, &self.prompts[sequence.prompt]);
                batch.rows.push(row);
            } else if let Some(last) = self.running.pop() {
                self.preempt(last);
            }
        }
    }

    fn preempt(&mut self, mut sequence: Sequence) {
        self.pages.release(&mut sequence.held);
        sequence.cached = 0;
        self.leave_prompt(sequence.prompt);
        sequence.prompt += usize::from(self.has_outgrown_short_angles(&sequence));
        self.waiting.push_front(sequence);
    }

    /// Takes the rows' new draws. Finished sequences go to `left`, and their answers to `listener`.
    pub fn collect(
        &mut self,
        rows: &[Row],
        mut left: impl FnMut(&Sequence, &Prompt),
        listener: &mut dyn Listener,
    ) -> Result<()> {
        for (sequence, row) in self.running.iter_mut().zip(rows) {
            let is_finite = sequence.take_draws(*row, |ids| listener.is_complete(ids));
            ensure!(is_finite, "the model's output is not finite: its weights are damaged or have diverged");
        }
        let mut running = mem::take(&mut self.running);
        for mut sequence in running.extract_if(.., |sequence| sequence.is_over()) {
            left(&sequence, &self.prompts[sequence.prompt]);
            self.release(&mut sequence);
            listener.hear(sequence.place, sequence.trace)?;
        }
        while let Some(outgrown) = running.iter().rposition(|sequence| self.has_outgrown_short_angles(sequence)) {
            self.preempt(running.remove(outgrown));
        }
        self.running = running;
        Ok(())
    }

    fn release(&mut self, sequence: &mut Sequence) {
        match self.shelves_for.filter(|_| !sequence.has_overrun) {
            Some(version) => {
                let label = label(version, &self.prompts[sequence.prompt], Part::Own);
                self.pages.shelve(label, sequence.earlier_tokens(), mem::take(&mut sequence.held));
            }
            None => self.pages.release(&mut sequence.held),
        }
        self.leave_prompt(sequence.prompt);
    }

    fn leave_prompt(&mut self, index: usize) {
        let prompt = &mut self.prompts[index];
        prompt.running -= 1;
        if prompt.running > 0 {
            return;
        }
        match self.shelves_for {
            Some(version) => {
                self.pages.shelve(label(version, prompt, Part::Prompt), prompt.ids.into(), mem::take(&mut prompt.held));
            }
            None => self.pages.release(&mut prompt.held),
        }
    }
}
