//! One call of the sampler, from its requests to their last token.

use super::{
    listener::Listener,
    passes::{Passes, Saving},
    request::{Effort, Request, Sampling},
    scheduler::Scheduler,
    sequence::{Batch, Prompt, Sequence},
    state::{Sampler, Step, Steps, Variant, batch_size},
};
use crate::{Policy, activity::ACTIVITY, decoder::Decoder, kept::Kept, policy::batches};
use anyhow::Result;
use std::time::Instant;
use stretch_kernels::{Cut, Row};

struct Call<'a> {
    requests: &'a [Request],
    scheduler: Scheduler<'a>,
    passes: Passes<'a>,
    steps: &'a mut Steps,
    batch: Batch,
    kept: Option<Kept>,
    kept_slots: Vec<u32>,
    effort: Effort,
}

pub(super) fn run(
    sampler: &mut Sampler,
    policy: &Policy,
    requests: &[Request],
    sampling: &Sampling,
    listener: &mut dyn Listener,
) -> Result<Effort> {
    let own_tokens = |request: &Request| request.own_tokens(sampling.max_new_tokens, listener.longest_dialogue());
    let length = |request: &Request| request.shared().len() + own_tokens(request);
    sampler.cover_positions(&policy.base, requests.iter().map(length).max().unwrap_or(0))?;
    let variant = sampler.load(policy.weights())?;
    let Variant { steps, adapter, .. } = &mut sampler.variants[variant];
    let decoder = Decoder::new(&policy.base, adapter);
    let max_rows = sampler.capacity.rows;
    let mut call = Call {
        requests,
        scheduler: Scheduler::new(requests, sampling, policy.weights(), max_rows, &mut sampler.pages),
        batch: Batch::with_capacity(max_rows, sampler.capacity.pages),
        passes: Passes {
            cache: &sampler.cache,
            positions: &sampler.positions,
            softmax: decoder.softmax(sampling.temperature),
            cut: if sampling.temperature == 0.0 { Cut::NONE } else { sampling.cut },
            decoder,
        },
        steps,
        kept: Kept::for_requests(policy.weights(), requests, sampling)?,
        kept_slots: Vec::with_capacity(max_rows),
        effort: Effort { passes: 1, ..Effort::default() },
    };
    ACTIVITY.add(|counts| counts.asked_rows += requests.iter().map(|request| request.keys.len()).sum::<usize>());
    while !call.scheduler.is_finished() {
        call.admit(policy.limits.micro_batch_tokens)?;
        call.catch_up()?;
        let started = Instant::now();
        call.advance()?;
        call.effort.decode_seconds += started.elapsed().as_secs_f64();
        call.collect(listener)?;
        for turn in listener.next_turns(call.scheduler.is_finished())? {
            policy.base.check_tokens(&turn.so_far)?;
            ACTIVITY.add(|counts| counts.asked_rows += 1);
            call.scheduler.resume(turn);
        }
    }
    if call.kept.is_some() {
        policy.replace_kept(call.kept);
    }
    Ok(call.effort)
}

impl Call<'_> {
    fn admit(&mut self, batch_tokens: usize) -> Result<()> {
        let unread = self.scheduler.admit();
        let prompts: Vec<&Prompt> = unread.into_iter().map(|index| &self.scheduler.prompts[index]).collect();
        for prompts in batches(&prompts, batch_tokens, |prompt| prompt.ids.len()) {
            self.passes.prefill(prompts, self.kept.as_ref())?;
            let tokens: usize = prompts.iter().map(|prompt| prompt.ids.len()).sum();
            self.effort.read_tokens += tokens;
            ACTIVITY.add(|counts| counts.read_tokens += tokens);
        }
        Ok(())
    }

    /// Own tokens are read as a step reads them, so that on a CPU an answer is the same whatever the cache still held.
    fn catch_up(&mut self) -> Result<()> {
        loop {
            self.scheduler.fill_with_unread(&mut self.batch);
            if self.batch.rows.is_empty() {
                return Ok(());
            }
            self.effort.read_tokens += self.batch.rows.len();
            ACTIVITY.add(|counts| counts.read_tokens += self.batch.rows.len());
            let step = upload(&mut self.batch, self.steps, &self.passes)?;
            self.passes.read(&step.buffers, None)?;
        }
    }

    /// One step on a CPU, where a finished row should leave at once. A GPU takes several before the host looks.
    fn advance(&mut self) -> Result<()> {
        let engine = self.passes.decoder.engine;
        let max_steps = self.scheduler.steps_possible(if engine.is_gpu() { Row::DRAWS } else { 1 });
        self.scheduler.fill_for_steps(&mut self.batch, max_steps);
        let steps = self.batch.rows.iter().map(Row::draws_left).max().unwrap_or(0).min(max_steps);
        self.effort.decode_steps += steps;

        self.find_kept_slots();
        let saving = Saving::new(self.kept.as_ref(), &self.kept_slots);
        let Step { graph, buffers } = upload(&mut self.batch, self.steps, &self.passes)?;
        for _ in 0..steps {
            engine.replay(graph, &|| self.passes.step(buffers, saving))?;
        }
        buffers.rows.read(&mut self.batch.rows)
    }

    /// The first requests are the ones that are kept, so their rows lead the batch.
    fn find_kept_slots(&mut self) {
        self.kept_slots.clear();
        let Some(kept) = &self.kept else { return };
        let slot = |sequence: &Sequence| Some(kept.answer_slot(sequence.place)? + sequence.last() as u32);
        self.kept_slots.extend(self.scheduler.running.iter().map_while(slot));
    }

    fn collect(&mut self, listener: &mut dyn Listener) -> Result<()> {
        let left = |sequence: &Sequence, prompt: &Prompt| {
            self.effort.drawn_tokens += sequence.trace.ids.len();
            ACTIVITY.add(|counts| counts.finished_rows += 1);
            if let Some(kept) = &mut self.kept
                && let Some(prompt_slot) = kept.prompt_slot(prompt.request)
                && let Some(answer_slot) = kept.answer_slot(sequence.place)
            {
                let prompt = &self.requests[sequence.place.request].prompt;
                kept.record(prompt, prompt_slot, &sequence.trace.ids, answer_slot);
            }
        };
        self.scheduler.collect(&self.batch.rows, left, listener)
    }
}

/// Puts the batch in the buffers of the step that has room for it.
fn upload<'s>(batch: &mut Batch, steps: &'s mut Steps, passes: &Passes) -> Result<&'s mut Step> {
    let count = batch.rows.len();
    let size = batch_size(passes.decoder.engine, count);
    let step = steps.at(size, passes.softmax.temperature, passes.cut)?;
    batch.rows.resize(size, Row::idle());
    step.buffers.rows.write(&mut batch.rows, &batch.pages)?;
    batch.rows.truncate(count);
    Ok(step)
}
