//! Launches decode attention on tensor cores. decode_attention.rs has its twin, and the tests of both.

use crate::{
    Heads, KeyValues, Row, Rows,
    gpu::{Arg::*, Gpu, Launch, WARP, stride},
};
use anyhow::Result;
use candle_core::Tensor;
use std::f32::consts::LOG2_E;

/// As in tiles.cu and mma_decode.cu.
const STACKED_QUERIES: usize = 64;
const OWN_HEADS: usize = 8;
/// Fewer rows than this leave the card idle, so each prompt is split among several blocks.
const BUSY_ROWS: usize = 512;
const MAX_SPLITS: usize = 4;

fn splits(rows: usize) -> usize {
    (BUSY_ROWS / rows).clamp(1, MAX_SPLITS)
}

/// The most of rows x splits, in any batch of up to `rows`.
pub(super) fn part_rows(rows: usize) -> usize {
    (MAX_SPLITS * rows).min(BUSY_ROWS.max(rows))
}

/// Cuts the rows into runs that share a prompt, and whose queries one block can stack.
pub(super) fn mark_sharers(rows: &mut [Row], group: usize) {
    let most = (STACKED_QUERIES / group).max(1);
    for run in rows.chunk_by_mut(Row::shares_prompt).flat_map(|alike| alike.chunks_mut(most)) {
        run.iter_mut().for_each(|row| row.sharers = 0);
        run[0].sharers = run.len() as u32;
    }
}

pub(super) fn launch(
    gpu: &dyn Gpu,
    y: &Tensor,
    q: &Tensor,
    cache: &KeyValues,
    heads: Heads,
    rows: &Rows,
) -> Result<()> {
    let Heads { kv: j, group: g, width: d } = heads;
    let r = rows.words.dim(0)?;
    let parts = &rows.prompt_parts.narrow(0, 0, splits(r) * r)?;
    let log_sums = &rows.prompt_log_sums.narrow(0, 0, splits(r) * r)?;
    let (keys, values) = (In(&cache.keys), In(&cache.values));
    let (slots, scale) = (Int(cache.keys.dim(1)?), Float(heads.scale() * LOG2_E));
    let of_cache = [In(q), keys, values, In(&rows.words), In(&rows.pages), slots, Int(g), scale];

    let args = [&[Out(parts), Out(log_sums)][..], &of_cache].concat();
    let kernel = if d == 64 { "decode_prompt_64" } else { "decode_prompt_128" };
    Launch::new(kernel, [r, j, splits(r)], 4 * WARP, &args).run_fast(gpu)?;

    // With many rows, smaller blocks spend less on merging their warps.
    let (kernel, warps) = match (d, r * j > BUSY_ROWS) {
        (64, true) => ("decode_own_64_4", 4),
        (64, false) => ("decode_own_64_8", 8),
        (_, true) => ("decode_own_128_4", 4),
        (_, false) => ("decode_own_128_8", 8),
    };
    let args = [&[Out(y), stride(y), In(parts), In(log_sums), Int(splits(r))][..], &of_cache].concat();
    Launch::new(kernel, [r, j, g.div_ceil(OWN_HEADS)], warps * WARP, &args).run_fast(gpu)
}
