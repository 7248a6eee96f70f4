//! What lasts from one call to the next: the cache, the buffers of a step, and a GPU's graphs.

use super::{
    pages::{Pages, pages_for},
    request::{Request, Retain, Sampling},
};
use crate::{
    Base, LoraShape,
    activations::{Pass, Workspace},
    context::LayerCache,
    decoder::Decoder,
    ready_adapter::{ReadyAdapter, Weights},
};
use anyhow::Result;
use candle_core::Tensor;
use std::collections::{HashMap, hash_map::Entry};
use stretch_kernels::{Cut, Engine, FP8_MULTIPLE, FastPath, Graph, Rotation, Rows, Segments};

/// A GPU starts with the angles of so many positions, since more of them mean new graphs.
const GPU_POSITIONS: usize = 32_768;

/// A prompt's and an answer's.
pub(crate) const MIN_STATES: usize = 2;

/// A GPU has a graph for each batch size, so it takes few sizes.
pub(crate) fn padded_rows(rows: usize, is_fp8: bool) -> usize {
    let multiple = match rows {
        ..=64 if is_fp8 => FP8_MULTIPLE,
        ..=64 => 8,
        65..=512 => 32,
        _ => 128,
    };
    rows.next_multiple_of(multiple)
}

pub(super) fn batch_size(engine: &Engine, rows: usize) -> usize {
    if engine.is_gpu() { padded_rows(rows, engine.fast_paths().has(FastPath::Fp8)) } else { rows }
}

pub(super) struct Capacity {
    pub rows: usize,
    pub pages: usize,
    /// 0 for a model without delta nets.
    states: usize,
    stop_tokens: Vec<u32>,
}

impl Capacity {
    /// The policy's limits, unless one answer needs more. A CPU takes no more than the call can use.
    pub fn needed(policy: Weights, requests: &[Request], sampling: &Sampling, longest_dialogue: usize) -> Self {
        let mut longest = 0;
        let mut total = 0;
        let mut total_states = 0;
        for request in requests {
            let shared = pages_for(request.shared().len());
            let own = pages_for(request.own_tokens(sampling.max_new_tokens, longest_dialogue));
            longest = longest.max(shared + own);
            total += shared + request.keys.len() * own;
            total_states += 1 + request.keys.len();
        }
        let limit = pages_for(policy.limits.cache_tokens).max(longest);
        let lasts = policy.base.engine.is_gpu() || sampling.retain == Retain::Cache;
        let pages = if lasts { limit } else { limit.min(total) };
        let idle_page = 1;
        let state_limit = policy.limits.states.max(MIN_STATES);
        let states = match policy.base.architecture.delta_heads() {
            None => 0,
            Some(_) if lasts => state_limit,
            Some(_) => state_limit.min(total_states),
        };
        Self {
            rows: policy.limits.rows.max(1),
            pages: idle_page + pages,
            states,
            stop_tokens: sampling.stop_tokens.into(),
        }
    }

    pub fn covers(&self, needed: &Self) -> bool {
        let has_room = self.pages >= needed.pages && self.states >= needed.states;
        has_room && self.rows == needed.rows && self.stop_tokens == needed.stop_tokens
    }
}

/// The buffers of a step.
pub(super) struct Buffers {
    pub rows: Rows,
    /// Where the model has delta nets.
    pub segments: Option<Segments>,
    pub x: Tensor,
    pub head: [Tensor; 2],
    pub workspace: Workspace,
}

impl Buffers {
    fn first(&self, count: usize) -> Result<Self> {
        let [normed, logits] = &self.head;
        Ok(Self {
            rows: self.rows.first(count)?,
            segments: self.segments.as_ref().map(|segments| segments.first(count)).transpose()?,
            x: self.x.narrow(0, 0, count)?,
            head: [normed.narrow(0, 0, count)?, logits.narrow(0, 0, count)?],
            workspace: self.workspace.first(count)?,
        })
    }
}

pub(super) struct Step {
    pub graph: Graph,
    pub buffers: Buffers,
}

/// The steps taken so far, with the buffers whose first rows they use.
pub(super) struct Steps {
    /// By all that a graph holds: the batch size, the temperature's bits, `top_k`, and `top_p`'s bits.
    taken: HashMap<(usize, u32, usize, u32), Step>,
    buffers: Buffers,
}

impl Steps {
    pub fn at(&mut self, size: usize, temperature: f32, cut: Cut) -> Result<&mut Step> {
        Ok(match self.taken.entry((size, temperature.to_bits(), cut.top_k, cut.top_p.to_bits())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Step { graph: Graph::default(), buffers: self.buffers.first(size)? }),
        })
    }
}

/// Serves the policies whose adapters have one shape. They take turns in its memory, so that one graph fits them all.
pub(super) struct Variant {
    pub steps: Steps,
    pub adapter: ReadyAdapter,
    shape: Option<LoraShape>,
    /// Of the weights that `adapter` holds.
    version: u64,
}

pub(crate) struct Sampler {
    /// First, so that graphs are dropped first.
    pub(super) variants: Vec<Variant>,
    pub(super) capacity: Capacity,
    pub(super) cache: Vec<LayerCache>,
    pub(super) pages: Pages,
    /// The angles of the first `position_count` places.
    pub(super) positions: Rotation,
    position_count: usize,
    rows: Rows,
    x: Tensor,
    head: [Tensor; 2],
}

impl Sampler {
    pub(super) fn new(base: &Base, capacity: Capacity) -> Result<Self> {
        let engine = &base.engine;
        let architecture = &base.architecture;
        let no_adapter = ReadyAdapter::default();
        let decoder = Decoder::new(base, &no_adapter);
        let mut cache = Vec::new();
        for mixer in &architecture.layers {
            cache.push(LayerCache::new(engine, *mixer, capacity.pages, capacity.states)?);
        }
        let rows = batch_size(engine, capacity.rows);
        let position_count = if engine.is_gpu() { GPU_POSITIONS.min(base.architecture.max_positions) } else { 1 };
        Ok(Self {
            variants: Vec::new(),
            cache,
            pages: Pages::new(capacity.pages, capacity.states),
            positions: angles(base, position_count)?,
            position_count,
            rows: engine.rows(
                rows,
                capacity.pages,
                architecture.heads,
                architecture.angle_width(),
                &capacity.stop_tokens,
            )?,
            x: decoder.hidden(rows)?,
            head: decoder.head(rows)?,
            capacity,
        })
    }

    pub(super) fn cover_positions(&mut self, base: &Base, count: usize) -> Result<()> {
        let count = count + base.architecture.short_context().filter(|context| count > *context).unwrap_or(0);
        if count > self.position_count {
            self.variants.iter_mut().for_each(|variant| variant.steps.taken.clear());
            self.position_count = count.next_power_of_two();
            self.positions = angles(base, self.position_count)?;
        }
        Ok(())
    }

    /// Returns which of the variants now holds the policy's weights.
    pub(super) fn load(&mut self, policy: Weights) -> Result<usize> {
        let shape = policy.adapter.map(|adapter| adapter.shape);
        let index = self.variants.iter().position(|variant| variant.shape == shape).unwrap_or(self.variants.len());
        match self.variants.get_mut(index) {
            None => {
                let variant = self.new_variant(policy, shape)?;
                self.variants.push(variant);
            }
            Some(variant) if variant.version != policy.version => {
                variant.adapter.replace(ReadyAdapter::for_forward(policy)?)?;
                variant.version = policy.version;
            }
            Some(_) => {}
        }
        // A graph would not notice that an update has put its own B there.
        self.variants[index].adapter.install(policy.base)?;
        Ok(index)
    }

    fn new_variant(&self, policy: Weights, shape: Option<LoraShape>) -> Result<Variant> {
        let adapter = ReadyAdapter::for_forward(policy)?;
        let Base { engine, architecture, .. } = policy.base;
        let rows = self.x.dim(0)?;
        let buffers = Buffers {
            rows: self.rows.clone(),
            segments: architecture.delta_heads().map(|heads| engine.segments_for_rows(rows, heads)).transpose()?,
            x: self.x.clone(),
            head: self.head.clone(),
            workspace: Workspace::new(policy.base, adapter.rank, rows, Pass::Step)?,
        };
        Ok(Variant { steps: Steps { taken: HashMap::new(), buffers }, adapter, shape, version: policy.version })
    }
}

fn angles(base: &Base, count: usize) -> Result<Rotation> {
    let positions: Vec<u32> = (0..count as u32).collect();
    base.engine.rotation(&base.architecture.ropes, &positions, &positions)
}
