//! Launches decode attention on tensor cores. decode_attention.rs has its twin, and the tests of both.

use super::{
    flash_attention::form_of,
    rows::{BUSY_ROWS, own_splits, splits},
};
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
    let Heads { kv: j, group: g, width: d, .. } = heads;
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
        Int(heads.reach()),
        scale,
    ];

    let args = [&[Out(parts), Out(log_sums)][..], &of_cache].concat();
    Launch::new(form_of!("decode_prompt", heads), [r, j, all_splits], 4 * WARP, &args).run_fast(gpu)?;

    // With many rows, smaller blocks spend less on merging their warps.
    let is_busy = r * j > BUSY_ROWS;
    let (kernel, warps) = match (d, heads.window) {
        (64, None) if !is_busy => ("decode_own_8_64", 8),
        (128, None) if !is_busy => ("decode_own_8_128", 8),
        (128, Some(_)) if !is_busy => ("decode_own_8_128_window", 8),
        _ => (form_of!("decode_own_4", heads), 4),
    };
    let args = [&[Out(y), stride(y), In(parts), In(log_sums)][..], &of_cache].concat();
    Launch::new(kernel, [r, j, g.div_ceil(OWN_HEADS)], warps * WARP, &args).run_fast(gpu)
}
