//! Attention for one new token in each row, over a prompt that rows share and the row's own earlier tokens.

use crate::{
    Engine, Heads, KeyValues,
    cpu::{each_row, math},
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::{Result, ensure};
use candle_core::Tensor;
use std::ops::Range;

/// As in decode_attention.cu.
const THREADS: usize = 128;
const BLOCK_HEADS: usize = 8;

/// The cache slots that a row attends to.
#[derive(Clone)]
pub struct CacheRow {
    pub prompt: Range<usize>,
    pub own: Range<usize>,
}

/// `out = sum of weight * row`, with the sums of 64 elements held in registers.
#[inline(always)]
fn add_weighted(out: &mut [f32], weights: &[f32], rows: &[f32]) {
    let d = out.len();
    let (blocks, rest) = out.as_chunks_mut::<64>();
    for (index, block) in blocks.iter_mut().enumerate() {
        let mut sums = *block;
        for (weight, row) in weights.iter().zip(rows.chunks_exact(d)) {
            for (sum, value) in sums.iter_mut().zip(&row.as_chunks::<64>().0[index]) {
                *sum += weight * value;
            }
        }
        *block = sums;
    }
    let done = d - rest.len();
    for (weight, row) in weights.iter().zip(rows.chunks_exact(d)).filter(|_| done < d) {
        for (sum, value) in rest.iter_mut().zip(&row[done..]) {
            *sum += weight * value;
        }
    }
}

impl Engine {
    /// [R, 4]: the start and length of each row's prompt, then of its own slots.
    pub fn cache_rows(&self, rows: &[CacheRow]) -> Result<Tensor> {
        let numbers = rows.iter().flat_map(|row| [row.prompt.start, row.prompt.len(), row.own.start, row.own.len()]);
        self.upload(&numbers.map(u32::try_from).collect::<Result<Vec<_>, _>>()?, (rows.len(), 4))
    }

    /// Queries [J, R G, D] to [R, J G D].
    pub fn decode_attention(&self, q: &Tensor, cache: &KeyValues, heads: Heads, rows: &Tensor) -> Result<Tensor> {
        let Heads { kv: j, group: g, width: d } = heads;
        let (r, s) = (rows.dim(0)?, cache.keys.dim(1)?);
        let out = self.output((r, heads.query_width()), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let (q, rows): (&[f32], &[u32]) = (&host::read(q)?, &host::read(rows)?);
                let (k, v): (&[f32], &[f32]) = (&host::read(&cache.keys)?, &host::read(&cache.values)?);
                each_row!(isa, &out, g * d, 64 * g * d, |index, out| {
                    let (row, head) = (index / j, index % j);
                    let [prompt, shared, own, fresh] = [0, 1, 2, 3].map(|i| rows[4 * row + i] as usize);
                    let [prompt, own] = [prompt, own].map(|slot| (head * s + slot) * d);
                    let mut scratch = vec![0.0; 2 * (shared + fresh)];
                    let (scores, weights) = scratch.split_at_mut(shared + fresh);
                    for (out, q) in out.chunks_mut(d).zip(q[(head * r + row) * g * d..].chunks(d)) {
                        let (first, second) = scores.split_at_mut(shared);
                        for (scores, start) in [(first, prompt), (second, own)] {
                            for (score, key) in scores.iter_mut().zip(k[start..].chunks_exact(d)) {
                                *score = math::dot(q, key);
                            }
                        }
                        let inverse = 1.0 / math::exp_into(weights, scores, math::max(scores), heads.scale());
                        out.fill(0.0);
                        add_weighted(out, &weights[..shared], &v[prompt..]);
                        add_weighted(out, &weights[shared..], &v[own..]);
                        for out in out {
                            *out *= inverse;
                        }
                    }
                });
            }
            Backend::Gpu(gpu) => {
                ensure!(d <= THREADS && d % 8 == 0, "on a GPU, head_dim must be a multiple of 8 up to 128, not {d}");
                let (k, v) = (In(&cache.keys), In(&cache.values));
                let args = [Out(&out), In(q), k, v, In(rows), Int(s), Int(g), Int(d), Float(heads.scale())];
                Launch::new("decode_attention", [r, j, g.div_ceil(BLOCK_HEADS)], THREADS, &args).run(&**gpu)?;
            }
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        check::*,
        ops::{attention::tests::reference, rope::tests::HEADS},
    };

    #[test]
    fn shared_prompts_and_ragged_rows_match_the_reference() {
        let rows = [(0..131, 134..135), (0..131, 140..270), (131..134, 270..300)]
            .map(|(prompt, own)| CacheRow { prompt, own });
        let seen: Vec<Vec<usize>> =
            rows.iter().map(|row| row.prompt.clone().chain(row.own.clone()).collect()).collect();
        for engine in engines() {
            for heads @ Heads { kv: j, group: g, width: d } in HEADS {
                let q: Vec<f64> = random(1, j * 3 * g * d).iter().map(|x| 8.0 * x).collect();
                let [k, v] = [2, 3].map(|seed| random(seed, j * 300 * d));
                let [expected, ..] = reference(heads, [&q, &k, &v], &seen, &q);
                let [keys, values] = [k, v].map(|part| activation(&engine, &part, (j, 300, d)));
                let (q, rows) = (activation(&engine, &q, (j, 3 * g, d)), engine.cache_rows(&rows).unwrap());
                let actual = engine.decode_attention(&q, &KeyValues { keys, values }, heads, &rows).unwrap();
                assert_close(&engine, &actual, &expected);
            }
        }
    }
}
