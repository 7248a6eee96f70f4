//! Batched sampling. A prompt is computed and stored once for all its answers, and finished rows leave the batch.

use crate::{
    Policy,
    decoder::{Attend, Decoder},
    memory::MAX_ROWS,
    policy::batches,
};
use anyhow::{Result, ensure};
use candle_core::Tensor;
use stretch_kernels::{CacheRow, KeyValues, Span, mix};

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
}

/// An answer as it was sampled. It is never rebuilt from text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// With the stop token, if one came.
    pub ids: Vec<u32>,
    pub logprobs: Vec<f32>,
    /// False if the token limit cut it off.
    pub stopped: bool,
}

struct Row {
    trace: usize,
    key: u64,
    slots: CacheRow,
}

impl Policy {
    /// The answers to each request. Requests that do not fit the cache together go in turn.
    pub fn sample(&self, requests: &[Request], sampling: &Sampling) -> Result<Vec<Vec<Trace>>> {
        ensure!(sampling.max_new_tokens > 0, "at least one new token is needed");
        ensure!(requests.iter().all(|r| !r.prompt.is_empty() && !r.keys.is_empty()), "a prompt is empty");
        self.base.engine.run(|| {
            let (decoder, mut traces) = (Decoder::new(self)?, Vec::new());
            let slots = |request: &Request| request.prompt.len() + request.keys.len() * sampling.max_new_tokens;
            for fitting in batches(requests, self.limits.cache_tokens, slots) {
                for wave in batches(fitting, MAX_ROWS, |request| request.keys.len()) {
                    let slots = wave.iter().map(slots).sum();
                    let cache =
                        self.base.layers.iter().map(|_| decoder.engine.key_values(self.base.architecture.heads, slots));
                    let cache = cache.collect::<Result<Vec<_>>>()?;
                    let hidden = prefill(&decoder, wave, &cache, self.limits.micro_batch_tokens)?;
                    let mut flat = decode(&decoder, wave, &cache, hidden, sampling)?.into_iter();
                    traces.extend(wave.iter().map(|request| flat.by_ref().take(request.keys.len()).collect()));
                }
            }
            Ok(traces)
        })
    }
}

fn forward(
    decoder: &Decoder,
    ids: &[u32],
    positions: &[u32],
    slots: &[u32],
    cache: &[KeyValues],
    attend: &Attend,
) -> Result<Tensor> {
    let at = decoder.rotation(positions, slots)?;
    cache
        .iter()
        .enumerate()
        .try_fold(decoder.embed(ids)?, |x, (index, cache)| Ok(decoder.layer(index, &x, &at, cache, attend)?.0))
}

/// Stores the prompts one after another from slot 0. Returns each prompt's last hidden state, once for each answer.
fn prefill(decoder: &Decoder, wave: &[Request], cache: &[KeyValues], batch_tokens: usize) -> Result<Tensor> {
    let (mut first_slot, mut hidden) = (0, Vec::new());
    for batch in batches(wave, batch_tokens, |request| request.prompt.len()) {
        let (mut ids, mut positions, mut last_rows) = (Vec::new(), Vec::new(), Vec::new());
        for Request { prompt, keys } in batch {
            ids.extend(prompt);
            positions.extend(0..prompt.len() as u32);
            last_rows.extend(keys.iter().map(|_| ids.len() as u32 - 1));
        }
        let slots: Vec<u32> = (first_slot as u32..).take(ids.len()).collect();
        let packing = decoder
            .engine
            .packing(batch.iter().map(|request| Span { prefix: request.prompt.len(), branches: vec![] }))?;
        let x = forward(decoder, &ids, &positions, &slots, cache, &Attend::Packed { packing: &packing, first_slot })?;
        hidden.push(decoder.select(&x, &last_rows)?);
        first_slot += ids.len();
    }
    Ok(Tensor::cat(&hidden, 0)?)
}

fn place_rows(wave: &[Request], max_new_tokens: usize) -> Vec<Row> {
    let prompt_slots: usize = wave.iter().map(|request| request.prompt.len()).sum();
    let (mut rows, mut prompt) = (Vec::new(), 0..0);
    for request in wave {
        prompt = prompt.end..prompt.end + request.prompt.len();
        for key in &request.keys {
            let own = prompt_slots + rows.len() * max_new_tokens;
            rows.push(Row {
                trace: rows.len(),
                key: mix(*key),
                slots: CacheRow { prompt: prompt.clone(), own: own..own },
            });
        }
    }
    rows
}

fn decode(
    decoder: &Decoder,
    wave: &[Request],
    cache: &[KeyValues],
    mut hidden: Tensor,
    sampling: &Sampling,
) -> Result<Vec<Trace>> {
    let mut rows = place_rows(wave, sampling.max_new_tokens);
    let mut traces = vec![Trace::default(); rows.len()];
    for position in 0..sampling.max_new_tokens {
        let uniforms: Vec<f64> =
            rows.iter().map(|row| (mix(row.key ^ position as u64) >> 11) as f64 / (1u64 << 53) as f64).collect();
        let draws =
            decoder.engine.sample(&decoder.logits(&hidden)?, decoder.softmax(sampling.temperature), &uniforms)?;
        for (row, draw) in rows.iter().zip(draws) {
            ensure!(
                draw.logprob.is_finite(),
                "the model's output is not finite: its weights are damaged or have diverged"
            );
            let trace = &mut traces[row.trace];
            trace.ids.push(draw.id);
            trace.logprobs.push(draw.logprob);
            trace.stopped = sampling.stop_tokens.contains(&draw.id);
        }
        rows.retain(|row| !traces[row.trace].stopped);
        if rows.is_empty() || position + 1 == sampling.max_new_tokens {
            break;
        }
        let (mut ids, mut positions, mut slots, mut seen) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for row in &mut rows {
            ids.push(traces[row.trace].ids[position]);
            positions.push((row.slots.prompt.len() + position) as u32);
            slots.push(row.slots.own.end as u32);
            row.slots.own.end += 1;
            seen.push(row.slots.clone());
        }
        hidden =
            forward(decoder, &ids, &positions, &slots, cache, &Attend::Cached(&decoder.engine.cache_rows(&seen)?))?;
    }
    Ok(traces)
}
