//! Attention for one new token in each row, over a prompt that rows share and the row's own earlier tokens.

use super::{mma_decode, row::as_rows};
use crate::{
    Cache, Engine, FastPath, Heads, Row, Rows,
    cpu::{
        Scratch, each_row,
        math::exp_in_place,
        pages::{Form, Paging, Run},
    },
    engine::Backend,
    gpu::{Arg::*, Launch, WARP, stride},
    host,
};
use anyhow::{Result, ensure};
use candle_core::Tensor;
use rayon::prelude::*;

/// As in decode_attention.cu.
const THREADS: usize = 8 * WARP;
const WIDEST_HEAD: usize = 256;
/// Rows in one thread's task on a CPU.
const TASK_ROWS: usize = 8;

impl Heads {
    pub(crate) fn check_for_gpu(self) -> Result<()> {
        let width = self.width;
        ensure!(
            width <= WIDEST_HEAD && width.is_multiple_of(8),
            "on a GPU, head_dim must be a multiple of 8 up to {WIDEST_HEAD}, not {width}"
        );
        Ok(())
    }
}

/// One key-value head's pages.
#[derive(Clone, Copy)]
struct Cached<'a> {
    keys: &'a [f32],
    values: &'a [f32],
    pages: &'a [u32],
    heads: Heads,
    paging: Paging,
}

impl Cached<'_> {
    fn run(&self, first_page: u32, length: u32, first_seen: usize) -> Run<'_> {
        Run::new(&self.pages[first_page as usize..], length as usize, first_seen)
    }

    /// The first tokens of its prompt, and of its own, that the row sees.
    fn first_seen(&self, row: &Row) -> [usize; 2] {
        self.heads.first_seen_of_parts(row.prompt_length as usize, row.position())
    }

    /// For rows that share a prompt. Their queries meet it together, and then each row's own tokens.
    #[inline(always)]
    fn attend(self, out: &mut [f32], queries: &[f32], rows: &[Row]) {
        let Self { heads, paging, .. } = self;
        let Heads { group: g, width: d, .. } = heads;
        let first_of_any = rows.iter().map(|row| self.first_seen(row)[0]).min().unwrap_or(0);
        let prompt = self.run(rows[0].prompt_pages, rows[0].prompt_length, first_of_any);
        let own = |row: &Row| self.run(row.own_pages, row.own_length, self.first_seen(row)[1]);
        let own_start = prompt.columns();
        let columns = own_start + rows.iter().map(|row| own(row).columns()).max().unwrap_or(0);

        let queries = paging.left(queries);
        let mut scores = Scratch::new(rows.len() * g * columns);
        paging.score(&mut scores, columns, &queries, self.keys, prompt, heads.scale());
        let mut sums = Scratch::new(rows.len() * g);
        let of_rows = scores.chunks_mut(g * columns).zip(queries.chunks(paging.words(g * d))).zip(sums.chunks_mut(g));
        let mut upcoming = rows.iter().map(own).skip(1);
        for (((scores, queries), sums), row) in of_rows.zip(rows) {
            let own = own(row);
            let [of_prompt, of_own] = self.first_seen(row);
            if let Some(next) = upcoming.next() {
                paging.fetch(self.keys, Form::Columns, next);
            }
            paging.fetch(self.values, Form::Rows, own);
            paging.score(&mut scores[own_start..], columns, queries, self.keys, own, heads.scale());
            for (scores, sum) in scores.chunks_mut(columns).zip(sums) {
                let scores = &mut scores[..own_start + own.columns()];
                scores[..prompt.before(of_prompt)].fill(f32::NEG_INFINITY);
                scores[prompt.count..own_start + own.before(of_own)].fill(f32::NEG_INFINITY);
                scores[own_start + own.count..].fill(f32::NEG_INFINITY);
                *sum = exp_in_place(scores);
            }
        }

        let weights = paging.left(&scores);
        let stride = paging.words(columns);
        out.fill(0.0);
        paging.mix(out, &weights, stride, self.values, prompt, 1.0);
        for ((out, weights), row) in out.chunks_mut(g * d).zip(weights.chunks(g * stride)).zip(rows) {
            paging.mix(out, &weights[paging.words(own_start)..], stride, self.values, own(row), 1.0);
        }
        for (out, sum) in out.chunks_mut(d).zip(sums.iter()) {
            out.iter_mut().for_each(|element| *element /= sum);
        }
    }

    #[inline(always)]
    fn attend_rows(self, out: &mut [f32], queries: &[f32], rows: &[Row]) {
        let mut start = 0;
        for rows in rows.chunk_by(Row::shares_prompt) {
            let length = rows.len() * self.heads.group * self.heads.width;
            self.attend(&mut out[start..][..length], &queries[start..][..length], rows);
            start += length;
        }
    }
}

impl Engine {
    /// Queries [J, R G, D] to [R, J G D].
    pub fn decode_attention(
        &self,
        y: &Tensor,
        q: &Tensor,
        Cache(cache): &Cache,
        heads: Heads,
        rows: &Rows,
    ) -> Result<()> {
        let _timer = self.timer("decode_attention");
        let Heads { kv: j, group: g, width: d, .. } = heads;
        let (r, s) = (rows.words.dim(0)?, cache.keys.dim(1)?);
        match &self.backend {
            Backend::Cpu(isa) => {
                let (q, words): (&[f32], &[u32]) = (&host::read(q)?, &host::read(&rows.words)?);
                let (k, v): (&[f32], &[f32]) = (&host::read(&cache.keys)?, &host::read(&cache.values)?);
                let pages: &[u32] = &host::read(&rows.pages)?;
                let paging = self.paging(heads)?;
                let mut by_head = Scratch::new(q.len());
                by_head.par_chunks_mut(r * g * d).enumerate().for_each(|(head, out)| {
                    let start = head * k.len() / j;
                    let cached = Cached { keys: &k[start..], values: &v[start..], pages, heads, paging };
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
                heads.check_for_gpu()?;
                let tensors = [Out(y), In(q), In(&cache.keys), In(&cache.values), In(&rows.words), In(&rows.pages)];
                let sizes = [stride(y), Int(s), Int(g), Int(d), Int(heads.reach()), Float(heads.scale())];
                let args = [tensors, sizes].concat();
                let (kernel, block_heads) = match (d, g) {
                    (129.., _) => ("decode_attention_4_256", 4),
                    (_, ..=4) => ("decode_attention_4_128", 4),
                    _ => ("decode_attention_7_128", 7),
                };
                Launch::new(kernel, [r, j, g.div_ceil(block_heads)], THREADS, &args).run(&**gpu)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        FastPaths, KeyValues, PAGE, Precision,
        check::*,
        ops::{
            attention::tests::{every_group, in_window, reference},
            rope::tests::HEADS,
        },
    };

    /// From keys and values as [J, S, D], where NaN is a slot that was never written.
    fn cache_of(engine: &Engine, heads: Heads, k: &[f64], v: &[f64]) -> Cache {
        let Heads { kv: j, width: d, .. } = heads;
        let Ok(paging) = engine.paging(heads) else {
            let [keys, values] = [k, v].map(|part| activation(engine, part, (j, k.len() / (j * d), d)));
            return Cache(KeyValues { keys, values });
        };
        let pages = k.len() / (j * d * PAGE);
        let [keys, values] = [(k, Form::Columns), (v, Form::Rows)].map(|(part, form)| {
            let mut words = vec![f32::from_bits(u32::MAX); j * pages * paging.page_words()];
            for (slot, token) in part.chunks(d).enumerate().filter(|(_, token)| !token[0].is_nan()) {
                paging.put(&mut words, form, slot, &Vec::from_iter(token.iter().map(|x| *x as f32)));
            }
            engine.upload(&words, (j, pages, paging.page_words())).unwrap()
        });
        Cache(KeyValues { keys, values })
    }

    /// Each is a prompt's length, and the own lengths of the rows that share it. Pages are dealt out in a shuffled order.
    fn check(engines: &[Engine], heads: Heads, prompts: &[(usize, Vec<usize>)]) {
        let Heads { kv: j, group: g, width: d, .. } = heads;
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
        let slots = |first: u32, length: u32| {
            pages[first as usize..].iter().flat_map(|page| (*page as usize * PAGE..).take(PAGE)).take(length as usize)
        };
        let seen: Vec<Vec<usize>> = state
            .iter()
            .map(|row| slots(row.prompt_pages, row.prompt_length).chain(slots(row.own_pages, row.own_length)).collect())
            .collect();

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
        let [expected, ..] = reference(heads, [&q, &k, &v], &in_window(heads, seen), &q);
        for engine in engines {
            let rows = engine.rows(r, pages.len(), heads, d, &[]).unwrap();
            rows.write(&mut state, &pages).unwrap();
            let (q, actual) = (activation(engine, &q, (j, r * g, d)), product_input(engine, r, j * g * d));
            engine.decode_attention(&actual, &q, &cache_of(engine, heads, &k, &v), heads, &rows).unwrap();
            let is_bf16 = engine.paging(heads).map_or(engine.precision == Precision::Bf16, |paging| paging.pairs);
            assert_within(engine, &actual, &expected, is_bf16);
        }
    }

    #[test]
    fn shared_prompts_and_ragged_rows_match_the_reference() {
        let twins: Vec<_> = engines().into_iter().map(|engine| engine.with_fast_paths(FastPaths::NONE)).collect();
        HEADS.into_iter().for_each(|heads| check(&twins, heads, &[(131, vec![1, 130]), (3, vec![30]), (0, vec![2])]));
    }

    #[test]
    fn a_window_hides_the_prompt_and_then_the_rows_own_tokens_on_every_path() {
        let twins = Engine::all_for_cuda_kernels(Precision::Bf16).unwrap().into_iter();
        let all = [engines(), twins.map(|engine| engine.with_fast_paths(FastPaths::NONE)).collect()].concat();
        // Rows of one prompt that see two of its pages, a part of one, and none.
        let prompts = [(131, vec![1, 40, 69, 70, 71, 200]), (3, vec![30]), (0, vec![2])];
        for heads in [Heads::new(2, 2, 64), Heads::new(1, 5, 128), Heads::new(1, 2, 256)] {
            check(&all, heads.with_window(Some(70)), &prompts);
        }
        check(&all, Heads::new(1, 2, 64).with_window(Some(1)), &prompts);
        check(&all, Heads::new(1, 1, 128).with_window(Some(150)), &[(70, vec![700, 3])]);
        check(&all, Heads::new(1, 6, 256), &[(70, vec![530, 3]), (20, vec![1])]);
    }

    #[test]
    fn on_tensor_cores_too_for_every_group_and_for_few_rows_and_many() {
        let engines = Engine::all_for_cuda_kernels(Precision::Bf16).unwrap();
        // More pages than splits, more rows to a prompt than one block stacks, and a row with no prompt.
        let prompts = [(323, vec![1, 147]), (64, vec![16, 17, 1, 1, 2, 3, 1, 1, 1, 64]), (0, vec![2])];
        every_group().for_each(|heads| check(&engines, heads, &prompts));
        for width in [64, 128] {
            // Long answers: one with fewer pages than splits, one with more, and one that ends with its page.
            let long = [(70, vec![513, 512, 3]), (0, vec![1400, 640])];
            check(&engines, Heads::new(1, 7, width), &long);
            check(
                &engines,
                Heads::new(8, 2, width),
                &[(70, Vec::from_iter((0..65).map(|row| 1 + row % 7 * row % 80)))],
            );
        }
    }
}
