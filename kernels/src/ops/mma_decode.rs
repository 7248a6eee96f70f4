//! Launches decode attention on tensor cores. decode_attention.rs has its twin, and the tests of both.

use super::rows::{BUSY_ROWS, own_splits, splits};
use crate::{
    Heads, KeyValues, Rows,
    gpu::{Arg::*, Gpu, Launch, WARP, stride},
};
use anyhow::Result;
use candle_core::Tensor;
use std::f32::consts::LOG2_E;

/// As in mma_decode.cu.
const OWN_HEADS: usize = 8;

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
    let all_splits = splits(r) + own_splits(r);
    let parts = &rows.parts.narrow(0, 0, all_splits * r)?;
    let log_sums = &rows.log_sums.narrow(0, 0, all_splits * r)?;
    let (keys, values) = (In(&cache.keys), In(&cache.values));
    let (slots, scale) = (Int(cache.keys.dim(1)?), Float(heads.scale() * LOG2_E));
    let of_cache = [
        In(q),
        keys,
        values,
        In(&rows.words),
        In(&rows.pages),
        slots,
        Int(g),
        Int(splits(r)),
        Int(own_splits(r)),
        scale,
    ];

    let args = [&[Out(parts), Out(log_sums)][..], &of_cache].concat();
    let kernel = if d == 64 { "decode_prompt_64" } else { "decode_prompt_128" };
    Launch::new(kernel, [r, j, all_splits], 4 * WARP, &args).run_fast(gpu)?;

    // With many rows, smaller blocks spend less on merging their warps.
    let (kernel, warps) = match (d, r * j > BUSY_ROWS) {
        (64, true) => ("decode_own_64_4", 4),
        (64, false) => ("decode_own_64_8", 8),
        (_, true) => ("decode_own_128_4", 4),
        (_, false) => ("decode_own_128_8", 8),
    };
    let args = [&[Out(y), stride(y), In(parts), In(log_sums)][..], &of_cache].concat();
    Launch::new(kernel, [r, j, g.div_ceil(OWN_HEADS)], warps * WARP, &args).run_fast(gpu)
}
