//! Batched sampling. A prompt is computed and stored once for all its answers. Finished rows leave the batch, and
//! waiting prompts take their place. Steps run on fixed buffers, and on a GPU follow each other without the host.

use crate::{
    Limits, Policy,
    decoder::{Activations, Attend, Decoder},
    kept::Kept,
    policy::batches,
    scheduler::{Capacity, Scheduler},
};
use anyhow::{Result, ensure};
use candle_core::Tensor;
use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
};
use stretch_kernels::{Graph, KeyValues, Rotation, Row, Rows, Softmax, Span};

/// A prompt, and a key for each answer wanted. An answer depends on its key, never on its place in a batch.
pub struct Request {
    pub prompt: Vec<u32>,
    pub keys: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Sampling<'a> {
    /// 0 takes the likeliest token.
    pub temperature: f32,
    pub max_new_tokens: usize,
    pub stop_tokens: &'a [u32],
    /// Keeps activations for the policy's next `gradient`, as far as `Limits::reused_tokens` allows.
    pub keep: bool,
}

/// An answer as it was sampled. It is never rebuilt from text.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Trace {
    /// With the stop token, if one came.
    pub ids: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// False if the token limit cut it off, or any turn of it.
    pub stopped: bool,
    /// In a dialogue, the runs of `ids` that the other side and the template wrote. Their log-probabilities are 0.
    pub given: Vec<Range<usize>>,
}

impl Trace {
    /// Adds what was said to the policy, and then its next turn.
    pub fn extend(&mut self, told: &[u32], turn: Self) {
        let start = self.ids.len();
        if !told.is_empty() {
            self.given.push(start..start + told.len());
        }
        self.ids.extend(told);
        self.logprobs.extend(std::iter::repeat_n(0.0, told.len()));

        self.ids.extend(turn.ids);
        self.logprobs.extend(turn.logprobs);
        let earlier_turns_stopped = self.stopped || start == 0;
        self.stopped = turn.stopped && earlier_turns_stopped;
    }
}

impl Policy {
    /// The answers to each request.
    pub fn sample(&self, requests: &[Request], sampling: &Sampling) -> Result<Vec<Vec<Trace>>> {
        let mut all = vec![Vec::new(); requests.len()];
        self.sample_each(requests, sampling, &mut |index, traces| all[index] = traces)?;
        Ok(all)
    }

    /// Gives `done` each request's index and answers as soon as it has them all. `done` must not use a policy.
    pub fn sample_each(
        &self,
        requests: &[Request],
        sampling: &Sampling,
        done: &mut (dyn FnMut(usize, Vec<Trace>) + Send),
    ) -> Result<()> {
        ensure!(sampling.max_new_tokens > 0, "at least one new token is needed");
        ensure!(requests.iter().all(|r| !r.prompt.is_empty() && !r.keys.is_empty()), "a prompt is empty");
        if sampling.keep {
            self.replace_kept(None);
        }
        if requests.is_empty() {
            return Ok(());
        }
        self.base.engine.run(|| self.sample_on_engine(requests, sampling, done))
    }

    fn sample_on_engine(
        &self,
        requests: &[Request],
        sampling: &Sampling,
        done: &mut (dyn FnMut(usize, Vec<Trace>) + Send),
    ) -> Result<()> {
        let keeps = kept_rank(self, sampling).is_some();
        let capacity = capacity_for(requests, sampling.max_new_tokens, self.limits, keeps);
        let mut sampler = Sampler::new(self, requests, sampling, capacity)?;
        let mut scheduler = Scheduler::new(requests, sampling.max_new_tokens, capacity);
        loop {
            let already_running = scheduler.running.len();
            let admitted = scheduler.admit();
            if !admitted.is_empty() {
                let new_rows = &mut scheduler.running[already_running..];
                sampler.start(admitted, new_rows, self.limits.micro_batch_tokens)?;
            } else if already_running > 0 {
                sampler.advance(&mut scheduler.running)?;
            } else {
                break;
            }
            let finite = scheduler.collect(|request, row, trace| sampler.record(request, row, trace), done);
            ensure!(finite, "the model's output is not finite: its weights are damaged or have diverged");
        }
        if sampling.keep {
            self.replace_kept(sampler.kept.take());
        }
        Ok(())
    }
}

/// The adapter's rank, if activations are to be kept.
fn kept_rank(policy: &Policy, sampling: &Sampling) -> Option<usize> {
    if !sampling.keep || policy.base.engine.is_gpu() {
        return None;
    }
    policy.adapter.as_ref().map(|adapter| adapter.shape.rank)
}

/// No more than the requests can use, and within the limits unless one request alone needs more.
fn capacity_for(requests: &[Request], new_tokens: usize, limits: Limits, keeps: bool) -> Capacity {
    let mut total_rows = 0;
    let mut total_slots = 0;
    let mut max_rows = limits.rows;
    let mut max_unpinned = limits.cache_tokens;
    let mut pinned = 0;
    for request in requests {
        let rows = request.keys.len();
        let slots = request.prompt.len() + rows * new_tokens;
        total_rows += rows;
        total_slots += slots;
        max_rows = max_rows.max(rows);
        max_unpinned = max_unpinned.max(slots);
        if keeps && total_slots <= limits.reused_tokens {
            pinned = total_slots;
        }
    }
    Capacity { rows: usize::min(total_rows, max_rows), slots: usize::min(total_slots, pinned + max_unpinned), pinned }
}

/// The buffers of a step.
struct Buffers {
    rows: Rows,
    x: Tensor,
    activations: Activations,
    head: [Tensor; 2],
}

impl Buffers {
    fn first(&self, count: usize) -> Result<Self> {
        let [normed, logits] = &self.head;
        Ok(Self {
            rows: self.rows.first(count)?,
            x: self.x.narrow(0, 0, count)?,
            activations: self.activations.first(count)?,
            head: [normed.narrow(0, 0, count)?, logits.narrow(0, 0, count)?],
        })
    }
}

/// Where a pass saves the activations of its first rows.
#[derive(Clone, Copy)]
struct Saving<'a> {
    kept: &'a Kept,
    /// One for each of those rows.
    slots: &'a [u32],
}

impl<'a> Saving<'a> {
    /// For the leading `slots` that are pinned; `None` if there are none.
    fn new(kept: Option<&'a Kept>, slots: &'a [u32]) -> Option<Self> {
        let kept = kept?;
        let pinned = slots.partition_point(|slot| (*slot as usize) < kept.slots);
        if pinned == 0 {
            return None;
        }
        Some(Self { kept, slots: &slots[..pinned] })
    }
}

/// A request whose prompt is to be read into `slots`.
struct Prefill<'a> {
    request: &'a Request,
    slots: Range<usize>,
}

/// What all passes of one call share.
struct Passes<'a> {
    decoder: Decoder<'a>,
    cache: Vec<KeyValues>,
    /// The angles of every position.
    positions: Rotation,
    softmax: Softmax,
}

impl Passes<'_> {
    /// Turns `x` into the last layer's output.
    fn forward(&self, x: &Tensor, now: &Activations, attend: &Attend, saving: Option<Saving>) -> Result<()> {
        let decoder = &self.decoder;
        for (index, cache) in self.cache.iter().enumerate() {
            decoder.layer(index, x, now, cache, attend)?;
            if let Some(Saving { kept, slots }) = saving {
                decoder.engine.save(&kept.layers[index], &now.costly(x), slots)?;
            }
            decoder.finish_layer(x, now)?;
        }
        if let Some(Saving { kept, slots }) = saving {
            decoder.engine.save(&kept.hidden, &[x], slots)?;
        }
        Ok(())
    }

    /// Reads prompts into the cache. Returns the output at each one's last token, once for each answer: [answers, H].
    fn prefill(&self, batch: &[Prefill], kept: Option<&Kept>) -> Result<Tensor> {
        let mut ids: Vec<u32> = Vec::new();
        let mut positions: Vec<u32> = Vec::new();
        let mut slots: Vec<u32> = Vec::new();
        let mut last_rows: Vec<u32> = Vec::new();
        let mut spans = Vec::new();
        for prefill in batch {
            let Request { prompt, keys } = prefill.request;
            ids.extend(prompt);
            positions.extend(0..prompt.len() as u32);
            slots.extend(prefill.slots.start as u32..prefill.slots.end as u32);
            let last_row = ids.len() as u32 - 1;
            last_rows.extend(std::iter::repeat_n(last_row, keys.len()));
            let span = Span { prefix: prefill.slots.len(), branches: vec![] };
            spans.push((span, prefill.slots.start));
        }

        let decoder = &self.decoder;
        let x = decoder.embed(&ids)?;
        let rotation = decoder.rotation(&positions, &slots)?;
        let packing = decoder.engine.packing(spans)?;
        let attend = Attend::Packed(&rotation, &packing);
        self.forward(&x, &decoder.activations(ids.len())?, &attend, Saving::new(kept, &slots))?;
        decoder.select(&x, &last_rows)
    }

    fn draw(&self, buffers: &Buffers, hidden: &Tensor) -> Result<()> {
        let logits = self.decoder.logits(&buffers.head, hidden)?;
        self.decoder.engine.draw(&buffers.rows, logits, self.softmax)
    }

    fn step(&self, buffers: &Buffers, saving: Option<Saving>) -> Result<()> {
        self.decoder.engine.embed_rows(&buffers.x, &buffers.rows, &self.decoder.base.embedding, &self.positions)?;
        self.forward(&buffers.x, &buffers.activations, &Attend::Cached(&buffers.rows), saving)?;
        self.draw(buffers, &buffers.x)
    }
}

/// A step at one batch size.
struct Step {
    graph: Graph,
    /// The first rows of the sampler's buffers.
    buffers: Buffers,
}

struct Sampler<'a> {
    /// For each batch size so far. First, so that graphs are dropped first.
    by_size: HashMap<usize, Step>,
    passes: Passes<'a>,
    buffers: Buffers,
    kept: Option<Kept>,
    /// Its slot is the cache's last.
    idle: Row,
    kept_slots: Vec<u32>,
}

/// A GPU has a graph for each batch size, so it takes few sizes.
fn batch_size(decoder: &Decoder, rows: usize) -> usize {
    if !decoder.engine.is_gpu() {
        return rows;
    }
    let multiple = if rows <= 64 { 8 } else { 32 };
    rows.next_multiple_of(multiple)
}

impl<'a> Sampler<'a> {
    fn new(policy: &'a Policy, requests: &[Request], sampling: &Sampling, capacity: Capacity) -> Result<Self> {
        let decoder = Decoder::new(policy, false)?;
        let engine = decoder.engine;
        let heads = policy.base.architecture.heads;
        let idle_slot = capacity.slots;
        let cache_slots = idle_slot + 1;

        let rows = batch_size(&decoder, capacity.rows);
        let buffers = Buffers {
            rows: engine.rows(rows, cache_slots, heads.width, sampling.stop_tokens)?,
            x: decoder.hidden(rows)?,
            activations: decoder.activations(rows)?,
            head: decoder.head(rows)?,
        };
        let kept = match kept_rank(policy, sampling) {
            Some(rank) if capacity.pinned > 0 => Some(Kept::new(&decoder, rank, capacity.pinned)?),
            _ => None,
        };

        let mut cache = Vec::new();
        for _ in 0..policy.base.layers.len() {
            cache.push(engine.key_values(heads, cache_slots)?);
        }
        let longest_prompt = requests.iter().map(|request| request.prompt.len()).max().unwrap_or(0);
        let longest_sequence = longest_prompt + sampling.max_new_tokens;
        let positions: Vec<u32> = (0..longest_sequence as u32).collect();
        let passes = Passes {
            cache,
            positions: decoder.rotation(&positions, &positions)?,
            softmax: decoder.softmax(sampling.temperature),
            decoder,
        };

        Ok(Self {
            by_size: HashMap::new(),
            passes,
            buffers,
            kept,
            idle: Row::idle(idle_slot),
            kept_slots: Vec::with_capacity(capacity.rows),
        })
    }

    /// Reads the requests' prompts into the cache, and draws the first token of each of their `rows`.
    fn start(&mut self, requests: &[Request], rows: &mut [Row], batch_tokens: usize) -> Result<()> {
        let mut prefills = Vec::with_capacity(requests.len());
        let mut first_row = 0;
        for request in requests {
            prefills.push(Prefill { request, slots: rows[first_row].prompt() });
            first_row += request.keys.len();
        }
        let mut hidden = Vec::new();
        for batch in batches(&prefills, batch_tokens, |prefill| prefill.slots.len()) {
            hidden.push(self.passes.prefill(batch, self.kept.as_ref())?);
        }
        let buffers = self.buffers.first(rows.len())?;
        buffers.rows.write(rows)?;
        self.passes.draw(&buffers, &Tensor::cat(&hidden, 0)?)?;
        buffers.rows.read(rows)
    }

    /// One step on a CPU, where a finished row should leave at once. A GPU takes several before the host looks.
    fn advance(&mut self, rows: &mut Vec<Row>) -> Result<()> {
        self.find_kept_slots(rows);
        let saving = Saving::new(self.kept.as_ref(), &self.kept_slots);

        let passes = &self.passes;
        let engine = passes.decoder.engine;
        let running = rows.len();
        let size = batch_size(&passes.decoder, running);
        let Step { graph, buffers } = match self.by_size.entry(size) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Step { graph: Graph::default(), buffers: self.buffers.first(size)? }),
        };
        let draws_left = rows.iter().map(Row::draws_left).max().unwrap_or(0);
        let max_steps = if engine.is_gpu() { Row::DRAWS } else { 1 };

        rows.resize(size, self.idle);
        buffers.rows.write(rows)?;
        rows.truncate(running);
        for _ in 0..draws_left.min(max_steps) {
            engine.replay(graph, &|| passes.step(buffers, saving))?;
        }
        buffers.rows.read(rows)
    }

    /// Rows with pinned slots were admitted first, so they lead the batch.
    fn find_kept_slots(&mut self, rows: &[Row]) {
        self.kept_slots.clear();
        let Some(kept) = &self.kept else { return };
        for row in rows {
            if row.slot() >= kept.slots {
                break;
            }
            self.kept_slots.push(row.slot() as u32);
        }
    }

    /// Notes where a finished row's activations are.
    fn record(&mut self, request: &Request, row: &Row, trace: &Trace) {
        if let Some(kept) = &mut self.kept {
            kept.record(request, row, trace);
        }
    }
}
