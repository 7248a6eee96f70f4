//! Batched sampling. A prompt is computed and stored once for all its answers. Finished rows leave the batch, and
//! waiting prompts take their place. Steps run on fixed buffers, and on a GPU follow each other without the host.

use crate::{
    Policy,
    decoder::{Activations, Attend, Decoder},
    kept::Kept,
    policy::batches,
    scheduler::Scheduler,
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
        self.given.extend((!told.is_empty()).then_some(start..start + told.len()));
        self.ids.extend(told.iter().chain(&turn.ids));
        self.logprobs.extend(told.iter().map(|_| 0.0).chain(turn.logprobs));
        self.stopped = turn.stopped && (self.stopped || start == 0);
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
        self.base.engine.run(|| {
            let (mut sampler, mut scheduler) = Sampler::new(self, requests, sampling)?;
            loop {
                let running = scheduler.rows.len();
                let admitted: Vec<&Request> = std::iter::from_fn(|| scheduler.admit()).collect();
                if !admitted.is_empty() {
                    sampler.start(&admitted, &mut scheduler.rows[running..], self.limits.micro_batch_tokens)?;
                } else if running > 0 {
                    sampler.advance(&mut scheduler.rows)?;
                } else {
                    break;
                }
                let finite = scheduler.collect(
                    |request, row, trace| sampler.kept.iter_mut().for_each(|kept| kept.record(request, row, trace)),
                    done,
                );
                ensure!(finite, "the model's output is not finite: its weights are damaged or have diverged");
            }
            if sampling.keep {
                self.replace_kept(sampler.kept.take());
            }
            Ok(())
        })
    }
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
        let first = |tensor: &Tensor| tensor.narrow(0, 0, count);
        let head = [first(&self.head[0])?, first(&self.head[1])?];
        Ok(Self {
            rows: self.rows.first(count)?,
            x: first(&self.x)?,
            activations: self.activations.first(count)?,
            head,
        })
    }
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
    /// Turns `x` into the last layer's output. `kept` has the slots of the first rows, whose activations it gets.
    fn forward(&self, x: &Tensor, now: &Activations, attend: &Attend, kept: Option<(&Kept, &[u32])>) -> Result<()> {
        let (decoder, kept) = (&self.decoder, kept.filter(|(_, slots)| !slots.is_empty()));
        for (index, cache) in self.cache.iter().enumerate() {
            decoder.layer(index, x, now, cache, attend)?;
            if let Some((kept, slots)) = kept {
                decoder.engine.save(&kept.layers[index], &now.costly(x), slots)?;
            }
            decoder.finish_layer(x, now)?;
        }
        kept.map_or(Ok(()), |(kept, slots)| decoder.engine.save(&kept.hidden, &[x], slots))
    }

    fn draw(&self, buffers: &Buffers, hidden: &Tensor) -> Result<()> {
        self.decoder.engine.draw(&buffers.rows, self.decoder.logits(&buffers.head, hidden)?, self.softmax)
    }

    fn step(&self, buffers: &Buffers, kept: Option<(&Kept, &[u32])>) -> Result<()> {
        self.decoder.engine.embed_rows(&buffers.x, &buffers.rows, &self.decoder.base.embedding, &self.positions)?;
        self.forward(&buffers.x, &buffers.activations, &Attend::Cached(&buffers.rows), kept)?;
        self.draw(buffers, &buffers.x)
    }
}

struct Sampler<'a> {
    /// For each batch size so far, its graph and its part of `buffers`. First, so that graphs are dropped first.
    by_size: HashMap<usize, (Graph, Buffers)>,
    passes: Passes<'a>,
    buffers: Buffers,
    kept: Option<Kept>,
    /// Its slot is the cache's last.
    idle: Row,
    kept_slots: Vec<u32>,
}

/// A GPU has a graph for each batch size, so it takes few sizes.
fn batch_size(decoder: &Decoder, rows: usize) -> usize {
    if decoder.engine.is_gpu() { rows.next_multiple_of(if rows <= 64 { 8 } else { 32 }) } else { rows }
}

impl<'a> Sampler<'a> {
    fn new(policy: &'a Policy, requests: &'a [Request], sampling: &Sampling) -> Result<(Self, Scheduler<'a>)> {
        let (decoder, limits, new_tokens) = (Decoder::new(policy, false)?, policy.limits, sampling.max_new_tokens);
        let (engine, heads) = (decoder.engine, policy.base.architecture.heads);
        let largest = |size: &dyn Fn(&Request) -> usize| requests.iter().map(size).max().unwrap_or(0);
        let needs = |request: &Request| request.prompt.len() + request.keys.len() * new_tokens;
        let totals = requests.iter().scan(0, |total, request| {
            *total += needs(request);
            Some(*total)
        });
        let rank =
            policy.adapter.as_ref().filter(|_| sampling.keep && !engine.is_gpu()).map(|adapter| adapter.shape.rank);
        let pinned =
            totals.clone().take_while(|total| rank.is_some() && *total <= limits.reused_tokens).last().unwrap_or(0);
        let slots = totals.last().unwrap_or(0).min(pinned + limits.cache_tokens.max(largest(&needs)));
        let max_rows =
            requests.iter().map(|r| r.keys.len()).sum::<usize>().min(limits.rows.max(largest(&|r| r.keys.len())));

        let capacity = batch_size(&decoder, max_rows);
        let buffers = Buffers {
            rows: engine.rows(capacity, slots + 1, heads.width, sampling.stop_tokens)?,
            x: decoder.hidden(capacity)?,
            activations: decoder.activations(capacity)?,
            head: decoder.head(capacity)?,
        };
        let kept = rank.filter(|_| pinned > 0).map(|rank| Kept::new(&decoder, rank, pinned)).transpose()?;
        let positions: Vec<u32> = (0..(largest(&|r| r.prompt.len()) + new_tokens) as u32).collect();
        let passes = Passes {
            cache: policy.base.layers.iter().map(|_| engine.key_values(heads, slots + 1)).collect::<Result<_>>()?,
            positions: decoder.rotation(&positions, &positions)?,
            softmax: decoder.softmax(sampling.temperature),
            decoder,
        };
        let sampler = Self {
            by_size: HashMap::new(),
            passes,
            buffers,
            kept,
            idle: Row::idle(slots),
            kept_slots: Vec::with_capacity(max_rows),
        };
        Ok((sampler, Scheduler::new(requests, new_tokens, max_rows, slots, pinned)))
    }

    /// Reads the requests' prompts into the cache, and draws the first token of each of their `rows`.
    fn start(&mut self, requests: &[&Request], rows: &mut [Row], batch_tokens: usize) -> Result<()> {
        let (decoder, mut hidden) = (&self.passes.decoder, Vec::new());
        let prompts = rows.chunk_by(|a, b| a.prompt() == b.prompt()).map(|rows| rows[0].prompt());
        let placed: Vec<_> = requests.iter().zip(prompts).collect();
        for batch in batches(&placed, batch_tokens, |(_, slots)| slots.len()) {
            let (mut ids, mut positions, mut slots, mut last_rows) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
            for (Request { prompt, keys }, place) in batch {
                ids.extend(prompt);
                positions.extend(0..prompt.len() as u32);
                slots.extend(place.start as u32..place.end as u32);
                last_rows.extend(keys.iter().map(|_| ids.len() as u32 - 1));
            }
            let spans = batch.iter().map(|(_, place)| (Span { prefix: place.len(), branches: vec![] }, place.start));
            let (x, at, packing) =
                (decoder.embed(&ids)?, decoder.rotation(&positions, &slots)?, decoder.engine.packing(spans)?);
            let kept = self
                .kept
                .as_ref()
                .map(|kept| (kept, &slots[..slots.partition_point(|slot| (*slot as usize) < kept.slots)]));
            self.passes.forward(&x, &decoder.activations(ids.len())?, &Attend::Packed(&at, &packing), kept)?;
            hidden.push(decoder.select(&x, &last_rows)?);
        }
        let buffers = self.buffers.first(rows.len())?;
        buffers.rows.write(rows)?;
        self.passes.draw(&buffers, &Tensor::cat(&hidden, 0)?)?;
        buffers.rows.read(rows)
    }

    /// One step on a CPU, where a finished row should leave at once. A GPU takes several before the host looks.
    fn advance(&mut self, rows: &mut Vec<Row>) -> Result<()> {
        let (passes, live) = (&self.passes, rows.len());
        let (engine, size) = (passes.decoder.engine, batch_size(&passes.decoder, live));
        let (graph, buffers) = match self.by_size.entry(size) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((Graph::default(), self.buffers.first(size)?)),
        };
        let steps =
            rows.iter().map(Row::draws_left).max().unwrap_or(0).min(if engine.is_gpu() { Row::DRAWS } else { 1 });
        let pinned = self.kept.as_ref().map_or(0, |kept| kept.slots);
        self.kept_slots.clear();
        self.kept_slots.extend(rows.iter().map(Row::slot).take_while(|slot| *slot < pinned).map(|slot| slot as u32));
        let kept = self.kept.as_ref().map(|kept| (kept, &self.kept_slots[..]));

        rows.resize(size, self.idle);
        buffers.rows.write(rows)?;
        rows.truncate(live);
        (0..steps).try_for_each(|_| engine.replay(graph, &|| passes.step(buffers, kept)))?;
        buffers.rows.read(rows)
    }
}
