//! Attention for one new token in each row, over a prompt that rows share and the row's own earlier tokens.

use super::rows::as_rows;
use crate::{
    Engine, Heads, KeyValues, Row, Rows,
    cpu::{
        Isa, Scratch, each_row,
        gemm::{Shape, Target, multiply},
        math::{LANES, exp},
    },
    engine::Backend,
    gpu::{Arg::*, Launch, WARP, stride},
    host,
};
use anyhow::{Result, ensure};
use candle_core::Tensor;
use rayon::prelude::*;
use std::ops::Range;

/// As in decode_attention.cu.
const THREADS: usize = 8 * WARP;
const WIDEST_HEAD: usize = 128;
/// Rows in one thread's task on a CPU.
const TASK_ROWS: usize = 16;

/// One key-value head's slots.
#[derive(Clone, Copy)]
struct Cached<'a> {
    keys: &'a [f32],
    values: &'a [f32],
    heads: Heads,
    isa: Isa,
}

impl Cached<'_> {
    fn score(self, scores: &mut [[f32; LANES]], slots: Range<usize>, by_lane: &[f32]) {
        let (n, d) = (slots.len(), self.heads.width);
        let to = Target {
            c: scores.as_flattened_mut(),
            shape: Shape::dense(n, LANES),
            alpha: self.heads.scale(),
            add: false,
        };
        multiply(self.isa, (&self.keys[slots.start * d..], Shape::dense(n, d)), (by_lane, Shape::dense(d, LANES)), to);
    }

    /// Adds to the queries of `lanes`.
    fn mix(self, out: &mut [f32], weights: &[[f32; LANES]], slots: Range<usize>, lanes: Range<usize>) {
        let (n, d) = (slots.len(), self.heads.width);
        let weights =
            (&weights.as_flattened()[lanes.start..], Shape { sizes: [1, lanes.len(), n], strides: [0, 1, LANES] });
        let to = Target { c: &mut out[lanes.start * d..], shape: Shape::dense(lanes.len(), d), alpha: 1.0, add: true };
        multiply(self.isa, weights, (&self.values[slots.start * d..], Shape::dense(n, d)), to);
    }

    /// Up to 16 queries, from the `first`th of `rows`, which share a prompt. Each query has a vector lane to itself,
    /// so that neither the scores nor the softmax needs a sum across lanes.
    #[inline(always)]
    fn attend(self, out: &mut [f32], queries: &[f32], rows: &[Row], first: usize) {
        let (d, g, prompt) = (self.heads.width, self.heads.group, rows[0].prompt());
        let count = out.len() / d;
        let owners = (first / g..(first + count).div_ceil(g)).map(|row| {
            (
                rows[row].own().start..rows[row].slot() + 1,
                (row * g).max(first) - first..((row + 1) * g - first).min(count),
            )
        });
        let longest = owners.clone().map(|(own, _)| own.len()).max().unwrap_or(0);
        let mut scratch = Scratch::new((d + prompt.len() + 2 * longest) * LANES);
        let (by_lane, lines) = scratch.as_chunks_mut::<LANES>().0.split_at_mut(d);
        let (one_rows, weights) = lines.split_at_mut(longest);
        by_lane.fill([0.0; LANES]);
        for (lane, query) in queries.chunks(d).take(count).enumerate() {
            by_lane.iter_mut().zip(query).for_each(|(lanes, element)| lanes[lane] = *element);
        }
        self.score(weights, prompt.clone(), by_lane.as_flattened());
        weights[prompt.len()..].fill([f32::NEG_INFINITY; LANES]);
        for (own, lanes) in owners.clone() {
            self.score(one_rows, own.clone(), by_lane.as_flattened());
            for (line, scores) in weights[prompt.len()..].iter_mut().zip(&one_rows[..own.len()]) {
                *line = std::array::from_fn(|lane| if lanes.contains(&lane) { scores[lane] } else { line[lane] });
            }
        }
        let (mut top, mut sums) = ([f32::MIN; LANES], [0.0; LANES]);
        for scores in &*weights {
            for lane in 0..LANES {
                top[lane] = if scores[lane] > top[lane] { scores[lane] } else { top[lane] };
            }
        }
        for weights in weights.iter_mut() {
            // The barrier keeps the compiler from vectorising across keys instead of lanes.
            let weights = std::hint::black_box(weights);
            for lane in 0..LANES {
                weights[lane] = exp(weights[lane] - top[lane]);
                sums[lane] += weights[lane];
            }
        }
        out.fill(0.0);
        self.mix(out, weights, prompt.clone(), 0..count);
        owners.for_each(|(own, lanes)| self.mix(out, &weights[prompt.len()..], own, lanes));
        for (out, sum) in out.chunks_mut(d).zip(sums) {
            out.iter_mut().for_each(|element| *element /= sum);
        }
    }

    #[inline(always)]
    fn attend_rows(self, out: &mut [f32], queries: &[f32], rows: &[Row]) {
        let (d, mut start) = (self.heads.width, 0);
        for rows in rows.chunk_by(|a, b| a.prompt() == b.prompt()) {
            let length = rows.len() * self.heads.group * d;
            for (index, out) in out[start..][..length].chunks_mut(LANES * d).enumerate() {
                self.attend(out, &queries[start + index * LANES * d..], rows, index * LANES);
            }
            start += length;
        }
    }
}

impl Engine {
    /// Queries [J, R G, D] to [R, J G D].
    pub fn decode_attention(&self, y: &Tensor, q: &Tensor, cache: &KeyValues, heads: Heads, rows: &Rows) -> Result<()> {
        let (_timer, Heads { kv: j, group: g, width: d }) = (self.timer("decode_attention"), heads);
        let (r, s) = (rows.words.dim(0)?, cache.keys.dim(1)?);
        match &self.backend {
            Backend::Cpu(isa) => {
                let (q, words): (&[f32], &[u32]) = (&host::read(q)?, &host::read(&rows.words)?);
                let (k, v): (&[f32], &[f32]) = (&host::read(&cache.keys)?, &host::read(&cache.values)?);
                let mut by_head = Scratch::new(q.len());
                by_head.par_chunks_mut(r * g * d).enumerate().for_each(|(head, out)| {
                    let cached = Cached { keys: &k[head * s * d..], values: &v[head * s * d..], heads, isa: *isa };
                    out.par_chunks_mut(TASK_ROWS * g * d)
                        .zip(as_rows(words).par_chunks(TASK_ROWS))
                        .enumerate()
                        .for_each(|(task, (out, rows))| {
                            isa.vectorised(
                                #[inline(always)]
                                || cached.attend_rows(out, &q[(head * r + task * TASK_ROWS) * g * d..], rows),
                            );
                        });
                });
                let by_head: &[f32] = &by_head;
                each_row!(isa, y, g * d, g * d, |index, y| y
                    .copy_from_slice(&by_head[(index % j * r + index / j) * g * d..][..g * d]));
                Ok(())
            }
            Backend::Gpu(gpu) => {
                ensure!(
                    d <= WIDEST_HEAD && d % 8 == 0,
                    "on a GPU, head_dim must be a multiple of 8 up to 128, not {d}"
                );
                let (k, v, rows) = (In(&cache.keys), In(&cache.values), In(&rows.words));
                let args = [Out(y), In(q), k, v, rows, stride(y), Int(s), Int(g), Int(d), Float(heads.scale())];
                let (kernel, block_heads) = if g <= 4 { ("decode_attention_4", 4) } else { ("decode_attention_7", 7) };
                Launch::new(kernel, [r, j, g.div_ceil(block_heads)], THREADS, &args).run(&**gpu)
            }
        }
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
        let slots = [(0..131, 134..135), (0..131, 140..270), (131..134, 270..300)];
        let seen: Vec<Vec<usize>> =
            slots.iter().map(|(prompt, own)| prompt.clone().chain(own.clone()).collect()).collect();
        let state = slots.map(|(prompt, own)| {
            let mut row = Row::new(prompt, own.clone(), 0);
            row.drawn = own.len() as u32;
            row
        });
        for engine in engines() {
            for heads @ Heads { kv: j, group: g, width: d } in HEADS {
                let q: Vec<f64> = random(1, j * 3 * g * d).iter().map(|x| 8.0 * x).collect();
                let [k, v] = [2, 3].map(|seed| random(seed, j * 300 * d));
                let [expected, ..] = reference(heads, [&q, &k, &v], &seen, &q);
                let [keys, values] = [k, v].map(|part| activation(&engine, &part, (j, 300, d)));
                let (q, rows) = (activation(&engine, &q, (j, 3 * g, d)), engine.rows(3, 300, d, &[]).unwrap());
                rows.write(&state).unwrap();
                let actual = product_input(&engine, 3, j * g * d);
                engine.decode_attention(&actual, &q, &KeyValues { keys, values }, heads, &rows).unwrap();
                assert_close(&engine, &actual, &expected);
            }
        }
    }
}
