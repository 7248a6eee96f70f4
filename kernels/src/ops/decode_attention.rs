//! Attention for one new token in each row, over a prompt that rows share and the row's own earlier tokens.

use super::{mma_decode, row::as_rows};
use crate::{
    Engine, FastPath, Heads, KeyValues, PAGE, Row, Rows,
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
    pages: &'a [u32],
    heads: Heads,
    isa: Isa,
}

impl Cached<'_> {
    fn score(self, scores: &mut [[f32; LANES]], pages: impl Iterator<Item = Range<usize>>, by_lane: &[f32]) {
        scores.chunks_mut(PAGE).zip(pages).for_each(|(scores, slots)| self.score_page(scores, slots, by_lane));
    }

    /// Adds to the queries of `lanes`. Always page by page, so that a sum's order does not depend on where pages lie.
    fn mix(
        self,
        out: &mut [f32],
        weights: &[[f32; LANES]],
        pages: impl Iterator<Item = Range<usize>>,
        lanes: Range<usize>,
    ) {
        weights.chunks(PAGE).zip(pages).for_each(|(weights, slots)| self.mix_page(out, weights, slots, lanes.clone()));
    }

    fn score_page(self, scores: &mut [[f32; LANES]], slots: Range<usize>, by_lane: &[f32]) {
        let (n, d) = (slots.len(), self.heads.width);
        let to = Target {
            c: scores.as_flattened_mut(),
            shape: Shape::dense(n, LANES),
            alpha: self.heads.scale(),
            add: false,
        };
        multiply(self.isa, (&self.keys[slots.start * d..], Shape::dense(n, d)), (by_lane, Shape::dense(d, LANES)), to);
    }

    fn mix_page(self, out: &mut [f32], weights: &[[f32; LANES]], slots: Range<usize>, lanes: Range<usize>) {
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
        let (d, g, prompt) = (self.heads.width, self.heads.group, rows[0].prompt_length as usize);
        let count = out.len() / d;
        let owners = (first / g..(first + count).div_ceil(g))
            .map(|row| (&rows[row], (row * g).max(first) - first..((row + 1) * g - first).min(count)));
        let longest = owners.clone().map(|(row, _)| row.own_length as usize).max().unwrap_or(0);
        let mut scratch = Scratch::new((d + prompt + 2 * longest) * LANES);
        let (by_lane, lines) = scratch.as_chunks_mut::<LANES>().0.split_at_mut(d);
        let (one_rows, weights) = lines.split_at_mut(longest);
        by_lane.fill([0.0; LANES]);
        for (lane, query) in queries.chunks(d).take(count).enumerate() {
            by_lane.iter_mut().zip(query).for_each(|(lanes, element)| lanes[lane] = *element);
        }
        self.score(weights, rows[0].prompt_slots(self.pages), by_lane.as_flattened());
        weights[prompt..].fill([f32::NEG_INFINITY; LANES]);
        for (row, lanes) in owners.clone() {
            self.score(one_rows, row.own_slots(self.pages), by_lane.as_flattened());
            for (line, scores) in weights[prompt..].iter_mut().zip(&one_rows[..row.own_length as usize]) {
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
        self.mix(out, weights, rows[0].prompt_slots(self.pages), 0..count);
        owners.for_each(|(row, lanes)| self.mix(out, &weights[prompt..], row.own_slots(self.pages), lanes));
        for (out, sum) in out.chunks_mut(d).zip(sums) {
            out.iter_mut().for_each(|element| *element /= sum);
        }
    }

    #[inline(always)]
    fn attend_rows(self, out: &mut [f32], queries: &[f32], rows: &[Row]) {
        let (d, mut start) = (self.heads.width, 0);
        for rows in rows.chunk_by(Row::shares_prompt) {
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
                let pages: &[u32] = &host::read(&rows.pages)?;
                let mut by_head = Scratch::new(q.len());
                by_head.par_chunks_mut(r * g * d).enumerate().for_each(|(head, out)| {
                    let cached =
                        Cached { keys: &k[head * s * d..], values: &v[head * s * d..], pages, heads, isa: *isa };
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
            Backend::Gpu(gpu) if self.attends_by(FastPath::MmaDecode, heads) => {
                mma_decode::launch(&**gpu, y, q, cache, heads, rows)
            }
            Backend::Gpu(gpu) => {
                ensure!(
                    d <= WIDEST_HEAD && d % 8 == 0,
                    "on a GPU, head_dim must be a multiple of 8 up to 128, not {d}"
                );
                let (k, v, pages, rows) = (In(&cache.keys), In(&cache.values), In(&rows.pages), In(&rows.words));
                let args = [Out(y), In(q), k, v, rows, pages, stride(y), Int(s), Int(g), Int(d), Float(heads.scale())];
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
        FastPaths, Precision,
        check::*,
        ops::{
            attention::tests::{every_group, reference},
            rope::tests::HEADS,
        },
    };

    /// Each is a prompt's length, and the own lengths of the rows that share it. Pages are dealt out in a shuffled order.
    fn check(engines: &[Engine], heads: Heads, prompts: &[(usize, Vec<usize>)]) {
        let Heads { kv: j, group: g, width: d } = heads;
        let mut state = Vec::new();
        let mut used = 0;
        let mut take = |length: usize| {
            used += length.div_ceil(PAGE) as u32;
            (used - length.div_ceil(PAGE) as u32, length as u32)
        };
        for (prompt, owns) in prompts {
            let mut row = Row::idle();
            (row.prompt_pages, row.prompt_length) = take(*prompt);
            for own in owns {
                (row.own_pages, row.own_length) = take(*own);
                state.push(row);
            }
        }
        let mut pages = Vec::from_iter(0..used);
        pages.sort_by_key(|page| crate::mix(u64::from(*page)));
        let seen: Vec<Vec<usize>> =
            state.iter().map(|row| row.prompt_slots(&pages).chain(row.own_slots(&pages)).flatten().collect()).collect();

        let (r, s) = (state.len(), pages.len() * PAGE);
        let q: Vec<f64> = random(1, j * r * g * d).iter().map(|x| 8.0 * x).collect();
        // A slot that no row has written may hold anything.
        let [k, v] = [2, 3].map(|seed| {
            let mut part = vec![f64::NAN; j * s * d];
            for (slot, head) in seen.iter().flatten().flat_map(|slot| (0..j).map(move |head| (slot, head))) {
                part[(head * s + slot) * d..][..d].copy_from_slice(&random((seed * j * s + head * s + slot) as u64, d));
            }
            part
        });
        let [expected, ..] = reference(heads, [&q, &k, &v], &seen, &q);
        for engine in engines {
            let [keys, values] = [&k, &v].map(|part| activation(engine, part, (j, s, d)));
            let rows = engine.rows(r, pages.len(), heads, &[]).unwrap();
            rows.write(&mut state, &pages).unwrap();
            let (q, actual) = (activation(engine, &q, (j, r * g, d)), product_input(engine, r, j * g * d));
            engine.decode_attention(&actual, &q, &KeyValues { keys, values }, heads, &rows).unwrap();
            assert_close(engine, &actual, &expected);
        }
    }

    #[test]
    fn shared_prompts_and_ragged_rows_match_the_reference() {
        let twins: Vec<_> = engines().into_iter().map(|engine| engine.with_fast_paths(FastPaths::NONE)).collect();
        HEADS.into_iter().for_each(|heads| check(&twins, heads, &[(131, vec![1, 130]), (3, vec![30]), (0, vec![2])]));
    }

    #[test]
    fn on_tensor_cores_too_for_every_group_and_for_few_rows_and_many() {
        let engines = Engine::all_for_cuda_kernels(Precision::Bf16).unwrap();
        // More pages than splits, more rows to a prompt than one block stacks, and a row with no prompt.
        let prompts = [(323, vec![1, 147]), (64, vec![16, 17, 1, 1, 2, 3, 1, 1, 1, 64]), (0, vec![2])];
        every_group().for_each(|heads| check(&engines, heads, &prompts));
        for width in [64, 128] {
            check(
                &engines,
                Heads { kv: 8, group: 2, width },
                &[(70, Vec::from_iter((0..65).map(|row| 1 + row % 7 * row % 80)))],
            );
        }
    }
}
