//! Causal attention over packed tokens, where several continuations share one prefix.
//!
//! A CPU takes blocked_attention.rs, and a GPU flash_attention.rs or its twin, which is here. In the twin
//! a span's scores are one matrix: all its tokens against the prefix, and to the right of that each branch
//! against itself. The backward pass computes the weights again instead of keeping them.

use super::{
    blocked_attention::{Batch, Blocks},
    flash_attention::{ITEM_ROWS, Tree},
};
use crate::{
    Attended, Engine, FastPath, Heads, KeyValues, Span, Write,
    gpu::{Arg::*, Launch, WARP},
};
use anyhow::Result;
use candle_core::{DType, Tensor};
use std::ops::Range;

/// One product within a span: some of its tokens against some of its keys.
struct Block {
    tokens: Range<usize>,
    keys: Range<usize>,
    column: usize,
}

struct PlacedSpan {
    span: Span,
    start: usize,
    /// The prefix's block comes first, and covers every token.
    blocks: Vec<Block>,
    /// [tokens, 3]: how many keys of the prefix and of its own branch a token follows, and how many its window hides.
    visible: Tensor,
}

/// The spans of a batch, one after another; the same for every layer with these heads.
pub struct Packing(Layout);

enum Layout {
    Plain(Vec<PlacedSpan>),
    Flash(Tree),
    Blocked(Vec<Blocks>),
}

impl PlacedSpan {
    /// A block's rows of a tensor shaped like the queries.
    fn queries(&self, q: &Tensor, block: &Block, heads: Heads) -> Result<Tensor> {
        Ok(q.narrow(1, (self.start + block.tokens.start) * heads.group, block.tokens.len() * heads.group)?)
    }

    fn keys(&self, k: &Tensor, block: &Block) -> Result<Tensor> {
        Ok(k.narrow(1, self.start + block.keys.start, block.keys.len())?)
    }

    fn scores(&self, scores: &Tensor, block: &Block, heads: Heads) -> Result<Tensor> {
        let rows = scores.narrow(1, block.tokens.start * heads.group, block.tokens.len() * heads.group)?;
        Ok(rows.narrow(2, block.column, block.keys.len())?)
    }
}

impl Engine {
    pub fn log_sums(&self, tokens: usize, heads: Heads) -> Result<Tensor> {
        self.output((tokens, heads.kv * heads.group), DType::F32)
    }

    pub fn packing(&self, spans: &[Span], heads: Heads) -> Result<Packing> {
        self.packing_in_items(spans, heads, ITEM_ROWS)
    }

    pub(crate) fn packing_in_items(&self, spans: &[Span], heads: Heads, least_item_rows: usize) -> Result<Packing> {
        if self.attends_by(FastPath::FlashAttention, heads) {
            return Ok(Packing(Layout::Flash(Tree::new(self, spans, heads, least_item_rows)?)));
        }
        let mut start = 0;
        if !self.is_gpu() {
            let mut all = Vec::new();
            for span in spans {
                all.push(Blocks::new(span, start, heads.group));
                start += span.tokens();
            }
            return Ok(Packing(Layout::Blocked(all)));
        }
        let mut placed = Vec::new();
        for span in spans.iter().cloned() {
            let mut blocks = vec![Block { tokens: 0..span.tokens(), keys: 0..span.prefix, column: 0 }];
            let seen = |of_prefix: usize, own: usize| [of_prefix, own, heads.first_seen(of_prefix + own - 1)];
            let mut visible: Vec<_> = (1..=span.prefix).map(|count| seen(count, 0)).collect();
            for &length in span.branches.iter().filter(|length| **length > 0) {
                let tokens = visible.len()..visible.len() + length;
                blocks.push(Block { keys: tokens.clone(), tokens, column: span.own_start() });
                visible.extend((1..=length).map(|count| seen(span.prefix, count)));
            }
            let tokens = span.tokens();
            let visible: Vec<u32> = visible.into_iter().flatten().map(|count| count as u32).collect();
            placed.push(PlacedSpan { span, start, blocks, visible: self.upload(&visible, (tokens, 3))? });
            start += tokens;
        }
        Ok(Packing(Layout::Plain(placed)))
    }

    /// Queries [J, T G, D] and keys and values [J, T, D].
    pub fn attention(
        &self,
        attended: Attended,
        q: &Tensor,
        kv: &KeyValues,
        heads: Heads,
        packing: &Packing,
    ) -> Result<()> {
        let _timer = self.timer("attention");
        let by_head = || self.output(q.shape(), self.dtype());
        let out = match &packing.0 {
            Layout::Flash(tree) => return tree.forward(self.gpu()?, attended, q, kv, heads),
            Layout::Blocked(spans) => {
                let out = by_head()?;
                Batch { spans, heads, paging: self.paging(heads)? }.forward(&out, q, kv)?;
                out
            }
            Layout::Plain(spans) => {
                let out = by_head()?;
                for span in spans {
                    let weights = self.softmax(&self.compare(q, &kv.keys, heads.scale(), heads, span)?, heads, span)?;
                    self.mix_into_queries(&weights, &kv.values, 1.0, &out, heads, span)?;
                }
                out
            }
        };
        self.transpose(attended.y, &out.reshape((heads.kv, (), heads.group * heads.width))?)
    }

    /// The gradients of the queries, and of the keys and values.
    pub fn attention_backward(
        &self,
        attended: Attended,
        q: &Tensor,
        kv: &KeyValues,
        heads: Heads,
        packing: &Packing,
        dy: &Tensor,
    ) -> Result<(Tensor, KeyValues)> {
        let (_timer, t) = (self.timer("attention_backward"), dy.dim(0)?);
        // `dy` shaped like the queries, and room for the gradients.
        let prepare = || {
            let by_head = self.output(q.shape(), self.dtype())?;
            self.transpose(&by_head.reshape((heads.kv, ()))?, &dy.reshape((t, heads.kv, ()))?)?;
            anyhow::Ok((by_head, self.output(q.shape(), self.dtype())?, self.key_values(heads, t)?))
        };
        let spans = match &packing.0 {
            Layout::Flash(tree) => return tree.backward(self, attended, q, kv, heads, dy),
            Layout::Blocked(spans) => {
                let (dy, dq, dkv) = prepare()?;
                Batch { spans, heads, paging: self.paging(heads)? }.backward(&dq, &dkv, q, kv, &dy)?;
                return Ok((dq, dkv));
            }
            Layout::Plain(spans) => spans,
        };
        let (dy, dq, dkv) = prepare()?;
        for span in spans {
            let weights = self.softmax(&self.compare(q, &kv.keys, heads.scale(), heads, span)?, heads, span)?;
            let d_weights = self.compare(&dy, &kv.values, 1.0, heads, span)?;
            let d_scores = self.softmax_backward(&weights, &d_weights, heads, span)?;
            self.mix_into_queries(&d_scores, &kv.keys, heads.scale(), &dq, heads, span)?;
            for (scores, rows, alpha, out) in
                [(&weights, &dy, 1.0, &dkv.values), (&d_scores, q, heads.scale(), &dkv.keys)]
            {
                for block in &span.blocks {
                    let (scores, rows) = (span.scores(scores, block, heads)?.t()?, span.queries(rows, block, heads)?);
                    self.matmul(&scores, &rows, alpha, Write::Replace, &span.keys(out, block)?)?;
                }
            }
        }
        Ok((dq, dkv))
    }

    /// `alpha * q k'` for every block, in f32.
    fn compare(&self, q: &Tensor, k: &Tensor, alpha: f32, heads: Heads, span: &PlacedSpan) -> Result<Tensor> {
        let scores = self.output((heads.kv, span.span.tokens() * heads.group, span.span.width()), DType::F32)?;
        for block in &span.blocks {
            let (q, k) = (span.queries(q, block, heads)?, span.keys(k, block)?.t()?);
            self.matmul(&q, &k, alpha, Write::Replace, &span.scores(&scores, block, heads)?)?;
        }
        Ok(scores)
    }

    fn mix_into_queries(
        &self,
        weights: &Tensor,
        v: &Tensor,
        alpha: f32,
        out: &Tensor,
        heads: Heads,
        span: &PlacedSpan,
    ) -> Result<()> {
        for block in &span.blocks {
            let write = if block.column == 0 { Write::Replace } else { Write::Add };
            let (weights, v) = (span.scores(weights, block, heads)?, span.keys(v, block)?);
            self.matmul(&weights, &v, alpha, write, &span.queries(out, block, heads)?)?;
        }
        Ok(())
    }

    fn softmax(&self, scores: &Tensor, heads: Heads, span: &PlacedSpan) -> Result<Tensor> {
        let (t, g, width, own) = (span.span.tokens(), heads.group, span.span.width(), span.span.own_start());
        let weights = self.output(scores.shape(), self.dtype())?;
        let rows = heads.kv * t * g;
        let args =
            [Out(&weights), In(scores), In(&span.visible), Long(rows as u64), Int(t), Int(g), Int(width), Int(own)];
        Launch::flat("causal_softmax", rows * WARP, &args).run(self.gpu()?)?;
        Ok(weights)
    }

    fn softmax_backward(
        &self,
        weights: &Tensor,
        d_weights: &Tensor,
        heads: Heads,
        span: &PlacedSpan,
    ) -> Result<Tensor> {
        let (t, g, width, own) = (span.span.tokens(), heads.group, span.span.width(), span.span.own_start());
        let d_scores = self.output(weights.shape(), self.dtype())?;
        let rows = heads.kv * t * g;
        let (out, visible) = (Out(&d_scores), In(&span.visible));
        let args = [out, In(weights), In(d_weights), visible, Long(rows as u64), Int(t), Int(g), Int(width), Int(own)];
        Launch::flat("causal_softmax_backward", rows * WARP, &args).run(self.gpu()?)?;
        Ok(d_scores)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{FastPaths, Precision, check::*, ops::rope::tests::HEADS};

    /// One query at a time, given the slots that each token sees. Returns the output, then dq, dk and dv.
    pub fn reference(heads: Heads, [q, k, v]: [&[f64]; 3], seen: &[Vec<usize>], dy: &[f64]) -> [Vec<f64>; 4] {
        let Heads { kv: j, group: g, width: d, .. } = heads;
        let (t, s, scale) = (seen.len(), k.len() / (j * d), 1.0 / (d as f64).sqrt());
        let [mut y, mut dq, mut dk, mut dv] = [q, q, k, v].map(|like| vec![0.0; like.len()]);
        for (token, head) in (0..t * j * g).map(|i| (i / (j * g), i % (j * g))) {
            let (query, out) = (((head / g * t + token) * g + head % g) * d, (token * j * g + head) * d);
            let keys: Vec<usize> = seen[token].iter().map(|slot| (head / g * s + slot) * d).collect();
            let scores: Vec<f64> = keys.iter().map(|&key| dot(&q[query..][..d], &k[key..]) * scale).collect();
            let weights: Vec<f64> = log_softmax(&scores).iter().map(|x| x.exp()).collect();
            let d_weights: Vec<f64> = keys.iter().map(|&key| dot(&dy[out..][..d], &v[key..])).collect();
            let mean = dot(&weights, &d_weights);
            for ((key, weight), d_weight) in keys.iter().zip(&weights).zip(d_weights) {
                for i in 0..d {
                    y[out + i] += weight * v[key + i];
                    dv[key + i] += weight * dy[out + i];
                    dq[query + i] += weight * (d_weight - mean) * scale * k[key + i];
                    dk[key + i] += weight * (d_weight - mean) * scale * q[query + i];
                }
            }
        }
        [y, dq, dk, dv]
    }

    /// Of the supported models, in turn with each width that the kernels on tensor cores take.
    pub fn every_group() -> impl Iterator<Item = Heads> {
        let of_group = |group| Heads::new(if group < 3 { 2 } else { 1 }, group, 64 << (group % 2));
        [1, 2, 3, 4, 5, 6, 7, 8, 12].into_iter().map(of_group)
    }

    /// Of the slots that each token follows, those that it sees.
    pub fn in_window(heads: Heads, followed: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        let latest = |all: Vec<usize>| all[all.len().saturating_sub(heads.window.unwrap_or(usize::MAX))..].to_vec();
        followed.into_iter().map(latest).collect()
    }

    #[test]
    fn value_and_gradients_match_the_reference() {
        let twins: Vec<_> = engines().into_iter().map(|engine| engine.with_fast_paths(FastPaths::NONE)).collect();
        let spans = [(35, vec![3, 0, 1, 5]), (1, vec![]), (2, vec![17])];
        HEADS.into_iter().for_each(|heads| check(&twins, heads, &spans));
    }

    #[test]
    fn on_a_cpu_too_across_blocks_pages_and_parts() {
        let cpus: Vec<_> = engines().into_iter().filter(|engine| !engine.is_gpu()).collect();
        let spans = [(131, vec![1, 140, 0, 63]), (1, vec![]), (64, vec![2, 7])];
        check(&cpus, Heads::new(2, 3, 24), &spans);
        check(&cpus, Heads::new(1, 1, 80), &[(701, vec![70, 9])]);
    }

    #[test]
    fn flash_attention_matches_the_reference_for_every_group_and_across_tiles() {
        let engines = Engine::all_for_cuda_kernels(Precision::Bf16).unwrap();
        every_group().for_each(|heads| check(&engines, heads, &[(5, vec![3, 0, 1, 9]), (1, vec![])]));
        // Whole tiles that are seen, masked and skipped, and spans that begin within one.
        let spans = [(131, vec![1, 140, 0, 63]), (1, vec![]), (64, vec![2, 7])];
        check(&engines, Heads::new(2, 1, 64), &spans);
        check(&engines, Heads::new(1, 3, 128), &[(67, vec![70, 9]), (3, vec![1])]);
    }

    #[test]
    fn windows_and_heads_of_256_match_the_reference_on_every_path() {
        // In f32 a GPU takes the twin.
        let engines = engines();
        // Windows that end within the prefix, at its end and within a branch, and that leave whole tiles behind.
        let spans = [(131, vec![1, 140, 0, 63]), (1, vec![]), (20, vec![2, 55])];
        check(&engines, Heads::new(1, 1, 64).with_window(Some(70)), &spans);
        check(&engines, Heads::new(1, 3, 128).with_window(Some(9)), &[(67, vec![20, 8, 9]), (3, vec![1])]);
        check(&engines, Heads::new(2, 1, 256).with_window(Some(33)), &[(40, vec![37, 1])]);
        check(&engines, Heads::new(1, 2, 256), &[(67, vec![3, 30]), (3, vec![1])]);
    }

    fn check(engines: &[Engine], heads: Heads, spans: &[(usize, Vec<usize>)]) {
        let spans: Vec<_> = spans.iter().cloned().map(|(prefix, branches)| Span { prefix, branches }).collect();
        let mut seen: Vec<Vec<usize>> = Vec::new();
        for span in &spans {
            let prefix = seen.len()..seen.len() + span.prefix;
            seen.extend(prefix.clone().map(|token| (prefix.start..=token).collect()));
            for length in &span.branches {
                let start = seen.len();
                seen.extend((start..start + length).map(|token| prefix.clone().chain(start..=token).collect()));
            }
        }
        let seen = in_window(heads, seen);
        let t = seen.len();
        let Heads { kv: j, group: g, width: d, .. } = heads;
        let [q, dy, k, v] = [(1, g), (2, g), (3, 1), (4, 1)].map(|(seed, g)| random(seed, j * t * g * d));
        let [y, dq, dk, dv] = reference(heads, [&q, &k, &v], &seen, &dy);
        let forward = |inputs: [&[f64]; 3]| reference(heads, inputs, &seen, &dy)[0].clone();
        assert_is_gradient(|q| forward([q, &k, &v]), &q, &dy, &dq);
        assert_is_gradient(|k| forward([&q, k, &v]), &k, &dy, &dk);
        assert_is_gradient(|v| forward([&q, &k, v]), &v, &dy, &dv);
        for engine in engines {
            let packing = engine.packing_in_items(&spans, heads, 1).unwrap();
            let (q, dy) = (activation(engine, &q, (j, t * g, d)), activation(engine, &dy, (t, j * g * d)));
            let kv = KeyValues { keys: activation(engine, &k, (j, t, d)), values: activation(engine, &v, (j, t, d)) };
            let out = product_input(engine, t, j * g * d);
            let attended = Attended { y: &out, log_sums: &engine.log_sums(t, heads).unwrap() };
            engine.attention(attended, &q, &kv, heads, &packing).unwrap();
            let is_bf16 = engine.paging(heads).is_ok_and(|paging| paging.pairs);
            let assert_close = |engine, actual: &Tensor, expected| {
                assert_within(engine, actual, expected, is_bf16 || actual.dtype() == DType::BF16)
            };
            assert_close(engine, &out, &y);
            let (actual_dq, actual) = engine.attention_backward(attended, &q, &kv, heads, &packing, &dy).unwrap();
            assert_close(engine, &actual_dq, &dq);
            assert_close(engine, &actual.keys, &dk);
            assert_close(engine, &actual.values, &dv);
        }
    }
}
