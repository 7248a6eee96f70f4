//! Launches attention over packed tokens on tensor cores. attention.rs has its twin, and the tests of both.

use crate::{
    Attended, Engine, Heads, KeyValues, Span,
    gpu::{Arg, Arg::*, Gpu, Launch, WARP, stride},
};
use anyhow::Result;
use candle_core::{DType, Tensor};
use std::{f32::consts::LOG2_E, iter::repeat_n};

/// As in tiles.cu.
const TILE: usize = 64;
const THREADS: usize = 4 * WARP;
/// A prompt's keys are seen by far more rows than an answer's, so their gradient is cut into items of this many.
pub(crate) const ITEM_ROWS: usize = 4096;
/// On average, and beyond a tile's first. It bounds the memory of the items' shares.
pub const EXTRA_ITEMS_PER_TILE: usize = 3;

/// The spans of a batch, as flash_attention.cu reads them.
pub(super) struct Tree {
    /// For each key, the first token that no longer sees it.
    ends: Tensor,
    /// For each token, the first of its span.
    roots: Tensor,
    /// `KeyTile`s.
    tiles: Tensor,
    /// `Item`s.
    items: Tensor,
}

fn ends_and_roots(spans: &[Span]) -> (Vec<u32>, Vec<u32>) {
    let mut ends = Vec::new();
    let mut roots = Vec::new();
    for span in spans {
        let root = ends.len();
        roots.extend(repeat_n(root as u32, span.tokens()));
        ends.extend(repeat_n((root + span.tokens()) as u32, span.prefix));
        for &length in &span.branches {
            ends.extend(repeat_n((ends.len() + length) as u32, length));
        }
    }
    (ends, roots)
}

impl Tree {
    pub fn new(engine: &Engine, spans: &[Span], group: usize, least_item_rows: usize) -> Result<Self> {
        let (ends, roots) = ends_and_roots(spans);
        let greatest = |tile: &[u32]| tile.iter().copied().max().unwrap_or(0);
        let rows_that_see = |(index, tile)| index * TILE * group..greatest(tile) as usize * group;
        let runs: Vec<_> = ends.chunks(TILE).enumerate().map(rows_that_see).collect();
        let all_rows: usize = runs.iter().map(ExactSizeIterator::len).sum();
        let item_rows =
            all_rows.div_ceil(EXTRA_ITEMS_PER_TILE * runs.len()).max(least_item_rows).next_multiple_of(TILE);

        let mut tiles = Vec::new();
        let mut items = Vec::new();
        for (index, (tile, run)) in ends.chunks(TILE).zip(runs).enumerate() {
            let first_item = items.len() as u32;
            for first in run.clone().step_by(item_rows) {
                items.push([index, first, run.end.min(first + item_rows)].map(|word| word as u32));
            }
            tiles.push([tile.iter().copied().min().unwrap_or(0), greatest(tile), first_item, items.len() as u32]);
        }
        Ok(Self {
            ends: engine.upload(&ends, ends.len())?,
            roots: engine.upload(&roots, roots.len())?,
            tiles: engine.upload(tiles.as_flattened(), (tiles.len(), 4))?,
            items: engine.upload(items.as_flattened(), (items.len(), 3))?,
        })
    }

    fn tokens(&self) -> usize {
        self.ends.elem_count()
    }

    /// The last arguments of each kernel.
    fn args<'a>(&'a self, q: &'a Tensor, kv: &'a KeyValues, heads: Heads) -> [Arg<&'a Tensor>; 9] {
        let (ends, roots, tiles) = (In(&self.ends), In(&self.roots), In(&self.tiles));
        let scale = Float(heads.scale() * LOG2_E);
        [In(q), In(&kv.keys), In(&kv.values), ends, roots, tiles, Int(self.tokens()), Int(heads.group), scale]
    }

    fn query_grid(&self, heads: Heads) -> [usize; 3] {
        [(self.tokens() * heads.group).div_ceil(TILE), heads.kv, 1]
    }

    pub fn forward(&self, gpu: &dyn Gpu, out: Attended, q: &Tensor, kv: &KeyValues, heads: Heads) -> Result<()> {
        let args = [&[Out(out.y), Out(out.log_sums), stride(out.y)][..], &self.args(q, kv, heads)].concat();
        let kernel = if heads.width == 64 { "flash_forward_64" } else { "flash_forward_128" };
        Launch::new(kernel, self.query_grid(heads), THREADS, &args).run_fast(gpu)
    }

    pub fn backward(
        &self,
        engine: &Engine,
        Attended { y, log_sums }: Attended,
        q: &Tensor,
        kv: &KeyValues,
        heads: Heads,
        dy: &Tensor,
    ) -> Result<(Tensor, KeyValues)> {
        let gpu = engine.gpu()?;
        let Heads { kv: j, width: d, .. } = heads;
        let (t, items) = (self.tokens(), self.items.dim(0)?);
        let shared = self.args(q, kv, heads);

        let dq = engine.output(q.shape(), q.dtype())?;
        let dy_by_head = &engine.output(q.shape(), q.dtype())?;
        let means = &engine.output(log_sums.shape(), DType::F32)?;
        let args =
            [&[Out(&dq), Out(dy_by_head), Out(means), In(dy), In(y), stride(y), In(log_sums)][..], &shared].concat();
        let kernel = if d == 64 { "flash_queries_64" } else { "flash_queries_128" };
        Launch::new(kernel, self.query_grid(heads), THREADS, &args).run_fast(gpu)?;

        let shares = &engine.output((j, items, 2 * TILE * d), DType::F32)?;
        let args = [&[Out(shares), In(&self.items), In(dy_by_head), In(means), In(log_sums)][..], &shared].concat();
        let kernel = if d == 64 { "flash_keys_64" } else { "flash_keys_128" };
        Launch::new(kernel, [items, j, 1], THREADS, &args).run_fast(gpu)?;

        let dkv = engine.key_values(heads, t)?;
        let args = [Out(&dkv.keys), Out(&dkv.values), In(shares), In(&self.tiles), Int(items), Int(t), Int(d)];
        Launch::new("flash_add_shares", [(t * d / 4).div_ceil(THREADS), j, 2], THREADS, &args).run_fast(gpu)?;
        Ok((dq, dkv))
    }
}
