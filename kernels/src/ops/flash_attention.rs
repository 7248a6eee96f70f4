//! Launches attention over packed tokens on tensor cores. attention.rs has its twin, and the tests of both.

use crate::{
    Attended, Engine, Heads, KeyValues, Span,
    gpu::{Arg, Arg::*, Gpu, Launch, WARP, stride},
};
use anyhow::Result;
use candle_core::{DType, Tensor};
use std::f32::consts::LOG2_E;

/// As in tiles.cu.
const TILE: usize = 64;
const THREADS: usize = 4 * WARP;
/// A prompt's keys are seen by far more rows than an answer's, so their gradient is cut into items of this many.
pub(crate) const ITEM_ROWS: usize = 4096;
/// On average, and beyond a tile's first. It bounds the memory of the items' shares.
pub const EXTRA_ITEMS_PER_TILE: usize = 3;

/// As in flash_attention.cu: the most columns of a gradient that one block takes of heads wider than 128.
const QUERY_COLUMNS: usize = 128;
const KEY_COLUMNS: usize = 64;

/// The name of a kernel's form for these heads, as in `EACH_ATTENTION_FORM` of tiles.cu.
macro_rules! form_of {
    ($kernel:literal, $heads:expr) => {
        match ($heads.width, $heads.window) {
            (64, None) => concat!($kernel, "_64"),
            (128, None) => concat!($kernel, "_128"),
            (64, Some(_)) => concat!($kernel, "_64_window"),
            (128, Some(_)) => concat!($kernel, "_128_window"),
            _ => concat!($kernel, "_256_window"),
        }
    };
}
pub(super) use form_of;

/// The blocks that share a head's gradient.
fn column_parts(heads: Heads, columns: usize) -> usize {
    if heads.width > 128 { heads.width / columns } else { 1 }
}

/// The spans of a batch, as flash_attention.cu reads them.
pub(super) struct Tree {
    /// For each key, the token after the last that sees it.
    ends: Tensor,
    /// For each token, the first key that it sees.
    floors: Tensor,
    /// `KeyTile`s.
    tiles: Tensor,
    /// `Item`s.
    items: Tensor,
}

fn ends_and_floors(spans: &[Span], heads: Heads) -> (Vec<u32>, Vec<u32>) {
    let mut ends = Vec::new();
    let mut floors = Vec::new();
    for span in spans {
        let root = ends.len();
        let last_branch = span.branches.iter().rfind(|length| **length > 0).copied().unwrap_or(0);
        let last_branch_start = root + span.tokens() - last_branch;
        for position in 0..span.prefix {
            let reach = position + heads.reach();
            ends.push(match reach.saturating_sub(span.prefix) {
                0 => root + reach,
                past_prefix => last_branch_start + past_prefix.min(last_branch),
            });
            floors.push(root + heads.first_seen(position));
        }
        for &length in &span.branches {
            let start = ends.len();
            for index in 0..length {
                let first_seen = heads.first_seen(span.prefix + index);
                ends.push(start + length.min(index + heads.reach()));
                floors.push(first_seen.checked_sub(span.prefix).map_or(root + first_seen, |own| start + own));
            }
        }
    }
    let as_words = |tokens: Vec<usize>| tokens.into_iter().map(|token| token as u32).collect();
    (as_words(ends), as_words(floors))
}

impl Tree {
    pub fn new(engine: &Engine, spans: &[Span], heads: Heads, least_item_rows: usize) -> Result<Self> {
        let group = heads.group;
        let (ends, floors) = ends_and_floors(spans, heads);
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
            floors: engine.upload(&floors, floors.len())?,
            tiles: engine.upload(tiles.as_flattened(), (tiles.len(), 4))?,
            items: engine.upload(items.as_flattened(), (items.len(), 3))?,
        })
    }

    fn tokens(&self) -> usize {
        self.ends.elem_count()
    }

    /// The last arguments of each kernel.
    fn args<'a>(&'a self, q: &'a Tensor, kv: &'a KeyValues, heads: Heads) -> [Arg<&'a Tensor>; 9] {
        let [ends, floors, tiles] = [&self.ends, &self.floors, &self.tiles].map(In);
        let scale = Float(heads.scale() * LOG2_E);
        [In(q), In(&kv.keys), In(&kv.values), ends, floors, tiles, Int(self.tokens()), Int(heads.group), scale]
    }

    fn query_grid(&self, heads: Heads, column_parts: usize) -> [usize; 3] {
        [(self.tokens() * heads.group).div_ceil(TILE), heads.kv, column_parts]
    }

    pub fn forward(&self, gpu: &dyn Gpu, out: Attended, q: &Tensor, kv: &KeyValues, heads: Heads) -> Result<()> {
        let args = [&[Out(out.y), Out(out.log_sums), stride(out.y)][..], &self.args(q, kv, heads)].concat();
        Launch::new(form_of!("flash_forward", heads), self.query_grid(heads, 1), THREADS, &args).run_fast(gpu)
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
        let grid = self.query_grid(heads, column_parts(heads, QUERY_COLUMNS));
        Launch::new(form_of!("flash_queries", heads), grid, THREADS, &args).run_fast(gpu)?;

        let shares = &engine.output((j, items, 2 * TILE * d), DType::F32)?;
        let args = [&[Out(shares), In(&self.items), In(dy_by_head), In(means), In(log_sums)][..], &shared].concat();
        let grid = [items, j, column_parts(heads, KEY_COLUMNS)];
        Launch::new(form_of!("flash_keys", heads), grid, THREADS, &args).run_fast(gpu)?;

        let dkv = engine.key_values(heads, t)?;
        let args = [Out(&dkv.keys), Out(&dkv.values), In(shares), In(&self.tiles), Int(items), Int(t), Int(d)];
        Launch::new("flash_add_shares", [(t * d / 4).div_ceil(THREADS), j, 2], THREADS, &args).run_fast(gpu)?;
        Ok((dq, dkv))
    }
}
