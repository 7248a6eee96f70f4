//! Attention for one new token in each row, over a prompt that rows share and the row's own earlier tokens.

use crate::{
    Engine, Heads, KeyValues,
    cpu::{
        Isa, each_row,
        gemm::{Shape, Target, multiply},
        math::{LANES, exp},
    },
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

/// The cache slots that a row attends to. Neither run is empty.
#[derive(Clone)]
pub struct CacheRow {
    pub prompt: Range<usize>,
    pub own: Range<usize>,
}

/// Up to 16 queries against the runs of keys and values that they share. Each query has a vector lane to itself,
/// so that neither the scores nor the softmax needs a sum across lanes.
#[inline(always)]
fn attend(isa: Isa, out: &mut [f32], queries: &[f32], runs: [(&[f32], &[f32]); 2], heads: Heads) {
    let (d, count) = (heads.width, out.len() / heads.width);
    let mut by_lane = vec![[0.0; LANES]; d];
    for (lane, query) in queries.chunks(d).take(count).enumerate() {
        by_lane.iter_mut().zip(query).for_each(|(lanes, element)| lanes[lane] = *element);
    }
    let (mut weights, mut top, mut sums) = (Vec::new(), [f32::MIN; LANES], [0.0; LANES]);
    for (keys, _) in runs {
        let (n, mut scores) = (keys.len() / d, vec![[0.0; LANES]; keys.len() / d]);
        let to =
            Target { c: scores.as_flattened_mut(), shape: Shape::dense(n, LANES), alpha: heads.scale(), add: false };
        multiply(isa, (keys, Shape::dense(n, d)), (by_lane.as_flattened(), Shape::dense(d, LANES)), to);
        for scores in &scores {
            for lane in 0..LANES {
                top[lane] = if scores[lane] > top[lane] { scores[lane] } else { top[lane] };
            }
        }
        weights.push(scores);
    }
    for (index, (weights, (_, values))) in weights.iter_mut().zip(runs).enumerate() {
        for weights in weights.iter_mut() {
            // The barrier keeps the compiler from vectorising across keys instead of lanes.
            let weights = std::hint::black_box(weights);
            for lane in 0..LANES {
                weights[lane] = exp(weights[lane] - top[lane]);
                sums[lane] += weights[lane];
            }
        }
        let (n, to) = (weights.len(), Target { c: out, shape: Shape::dense(count, d), alpha: 1.0, add: index > 0 });
        let by_query = Shape { sizes: [1, count, n], strides: [0, 1, LANES] };
        multiply(isa, (weights.as_flattened(), by_query), (values, Shape::dense(n, d)), to);
    }
    for (out, sum) in out.chunks_mut(d).zip(sums) {
        out.iter_mut().for_each(|element| *element /= sum);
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
                    let runs = [0, 2].map(|at| {
                        let (start, length) = (head * s + rows[4 * row + at] as usize, rows[4 * row + at + 1] as usize);
                        (&k[start * d..][..length * d], &v[start * d..][..length * d])
                    });
                    for (out, queries) in out.chunks_mut(LANES * d).zip(q[(head * r + row) * g * d..].chunks(LANES * d))
                    {
                        attend(*isa, out, queries, runs, heads);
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
