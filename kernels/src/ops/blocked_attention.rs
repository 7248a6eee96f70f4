//! Attention over packed tokens on a CPU. Scores exist only for one block of queries, while it is in the caches.
//!
//! Blocks and pages are counted from the start of a prefix or branch, so no result depends on the rest of the batch.

use crate::{
    Heads, KeyValues, PAGE, Span,
    cpu::{
        Scratch,
        math::{self, exp_in_place},
        pages::{Form, Paging, Run},
    },
    host,
};
use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;
use std::ops::Range;

/// Queries in a block: its tokens times the heads in a group.
const BLOCK_ROWS: usize = 96;
/// A head's backward pass is split into parts for the threads. Each sums all the keys' gradients for itself, so there
/// is one for every so many keys that a query sees.
const KEYS_PER_PART: usize = 256;
const PARTS: std::ops::RangeInclusive<usize> = 2..=8;

/// Tokens of one prefix or branch.
struct Block {
    tokens: Range<usize>,
    /// The length of the prefix, if they are in a branch.
    prefix: usize,
    /// Of their own prefix or branch: its first page, and how many of its tokens come before them.
    page: usize,
    before: usize,
}

pub(super) struct Blocks {
    tokens: Range<usize>,
    blocks: Vec<Block>,
    /// Each token's, on pages that are numbered from 0 in every span.
    slots: Vec<usize>,
    pages: Vec<u32>,
    parts: usize,
}

impl Blocks {
    /// For a span whose tokens begin at `start`.
    pub fn new(span: &Span, start: usize, group: usize) -> Self {
        let block_tokens = (BLOCK_ROWS / group).max(1);
        let mut blocks = Vec::new();
        let mut slots = Vec::new();
        let mut page = 0;
        for (index, &length) in [span.prefix].iter().chain(&span.branches).enumerate() {
            let prefix = if index == 0 { 0 } else { span.prefix };
            for before in (0..length).step_by(block_tokens) {
                let first = slots.len() + before;
                blocks.push(Block { tokens: first..first + block_tokens.min(length - before), prefix, page, before });
            }
            slots.extend((page * PAGE..).take(length));
            page += length.div_ceil(PAGE);
        }
        let parts = (span.width() / KEYS_PER_PART).clamp(*PARTS.start(), *PARTS.end());
        Self { tokens: start..start + slots.len(), blocks, slots, pages: (0..page as u32).collect(), parts }
    }
}

/// One span, on one key-value head.
#[derive(Clone, Copy)]
struct Head<'a> {
    span: &'a Blocks,
    heads: Heads,
    paging: Paging,
}

impl<'a> Head<'a> {
    /// The first tokens of the prefix, and of its own part, that the block's token `index` sees.
    fn first_seen(self, block: &Block, index: usize) -> [usize; 2] {
        self.heads.first_seen_of_parts(block.prefix, block.prefix + block.before + index)
    }

    /// What any of the block's tokens sees of the prefix, and of its own part.
    fn runs(self, block: &Block) -> [Run<'a>; 2] {
        let pages = &self.span.pages;
        let [of_prefix, of_own] = self.first_seen(block, 0);
        let own = Run::new(&pages[block.page..], block.before + block.tokens.len(), of_own);
        [Run::new(pages, block.prefix, of_prefix), own]
    }

    /// Its tokens' keys or values, [tokens, D], on pages.
    fn paged(self, tokens: &[f32], form: Form) -> Scratch {
        let mut store = Scratch::new(self.span.pages.len() * self.paging.page_words());
        self.paging.isa.vectorised(
            #[inline(always)]
            || {
                for (slot, token) in self.span.slots.iter().zip(tokens.chunks(self.heads.width)) {
                    self.paging.put(&mut store, form, *slot, token);
                }
            },
        );
        store
    }

    /// A block's part of something shaped like the span's queries.
    fn of_block<'q>(self, queries: &'q [f32], block: &Block) -> &'q [f32] {
        let token = self.heads.group * self.heads.width;
        &queries[block.tokens.start * token..block.tokens.end * token]
    }

    fn columns(self, block: &Block) -> usize {
        self.runs(block).map(Run::columns).iter().sum()
    }

    /// A row for each of `rows`: its products with the prefix's tokens and then with its own, or `hidden` for one
    /// that it does not see.
    #[inline(always)]
    fn compare(self, block: &Block, rows: &[f32], store: &[f32], alpha: f32, hidden: f32) -> Scratch {
        let [prefix, own] = self.runs(block);
        let columns = self.columns(block);
        let mut scores = Scratch::new(rows.len() / self.heads.width * columns);
        let left = self.paging.left(rows);
        self.paging.score(&mut scores, columns, &left, store, prefix, alpha);
        self.paging.score(&mut scores[prefix.columns()..], columns, &left, store, own, alpha);
        for (index, row) in scores.chunks_mut(columns).enumerate() {
            let token = index / self.heads.group;
            let [of_prefix, of_own] = self.first_seen(block, token);
            let (with_prefix, with_own) = row.split_at_mut(prefix.columns());
            with_prefix[..prefix.before(of_prefix)].fill(hidden);
            with_prefix[prefix.count..].fill(hidden);
            with_own[..own.before(of_own)].fill(hidden);
            with_own[own.before(block.before + token + 1)..].fill(hidden);
        }
        scores
    }

    /// The softmax of the block's scores.
    #[inline(always)]
    fn weights(self, block: &Block, queries: &[f32], keys: &[f32]) -> Scratch {
        let mut weights =
            self.compare(block, self.of_block(queries, block), keys, self.heads.scale(), f32::NEG_INFINITY);
        for row in weights.chunks_mut(self.columns(block)) {
            let inverse = 1.0 / exp_in_place(row);
            row.iter_mut().for_each(|weight| *weight *= inverse);
        }
        weights
    }

    #[inline(always)]
    fn mix(self, out: &mut [f32], block: &Block, weights: &[f32], store: &[f32], alpha: f32) {
        let [prefix, own] = self.runs(block);
        let paging = self.paging;
        let stride = paging.words(self.columns(block));
        let weights = paging.left(weights);
        out.fill(0.0);
        paging.mix(out, &weights, stride, store, prefix, alpha);
        paging.mix(out, &weights[paging.words(prefix.columns())..], stride, store, own, alpha);
    }

    #[inline(always)]
    fn spread(self, sums: &mut [f32], block: &Block, weights: &[f32], rows: &[f32], alpha: f32) {
        let [prefix, own] = self.runs(block);
        let columns = self.columns(block);
        let rows = self.paging.over_rows(self.of_block(rows, block), self.heads.width);
        let weights = self.paging.over_rows(weights, columns);
        self.paging.spread(sums, &rows, &weights, columns, prefix, alpha);
        self.paging.spread(sums, &rows, &weights[prefix.columns()..], columns, own, alpha);
    }

    /// Each block with its rows of `out`, which is shaped like the span's queries.
    fn split<'o>(&self, mut out: &'o mut [f32]) -> Vec<(&Block, &'o mut [f32])> {
        let token = self.heads.group * self.heads.width;
        self.span
            .blocks
            .iter()
            .map_while(|block| Some((block, out.split_off_mut(..block.tokens.len() * token)?)))
            .collect()
    }

    fn forward(self, out: &mut [f32], queries: &[f32], keys: &[f32], values: &[f32]) {
        let keys = self.paged(keys, Form::Columns);
        let values = self.paged(values, Form::Rows);
        self.split(out).into_par_iter().for_each(|(block, out)| {
            self.paging.isa.vectorised(
                #[inline(always)]
                || self.mix(out, block, &self.weights(block, queries, &keys), &values, 1.0),
            );
        });
    }

    /// Both are the queries', the keys' and the values'.
    fn backward(self, [dq, dk, dv]: [&mut [f32]; 3], [queries, keys, values]: [&[f32]; 3], dy: &[f32]) {
        let scale = self.heads.scale();
        let key_rows = self.paged(keys, Form::Rows);
        let keys = self.paged(keys, Form::Columns);
        let values = self.paged(values, Form::Columns);
        let mut parts: Vec<Vec<_>> = (0..self.span.parts).map(|_| Vec::new()).collect();
        for (index, block) in self.split(dq).into_iter().enumerate() {
            parts[index % self.span.parts].push(block);
        }

        let half = self.span.pages.len() * PAGE * self.heads.width;
        let mut sums = Scratch::new(parts.len() * 2 * half);
        sums.par_chunks_mut(2 * half).zip(parts).for_each(|(sums, blocks)| {
            sums.fill(0.0);
            let (dk, dv) = sums.split_at_mut(half);
            for (block, dq) in blocks {
                self.paging.isa.vectorised(
                    #[inline(always)]
                    || {
                        let weights = self.weights(block, queries, &keys);
                        let mut d_scores = self.compare(block, self.of_block(dy, block), &values, 1.0, 0.0);
                        softmax_backward(&mut d_scores, &weights, self.columns(block));
                        self.mix(dq, block, &d_scores, &key_rows, scale);
                        self.spread(dk, block, &d_scores, queries, scale);
                        self.spread(dv, block, &weights, dy, 1.0);
                    },
                );
            }
        });

        let (total, others) = sums.split_at_mut(2 * half);
        for part in others.chunks(2 * half) {
            total.iter_mut().zip(part).for_each(|(total, share)| *total += share);
        }
        self.unpage(dk, &total[..half]);
        self.unpage(dv, &total[half..]);
    }

    /// From f32 pages of columns to [tokens, D].
    fn unpage(self, tokens: &mut [f32], pages: &[f32]) {
        let d = self.heads.width;
        for (token, slot) in tokens.chunks_mut(d).zip(&self.span.slots) {
            let column = pages[slot / PAGE * PAGE * d + slot % PAGE..].iter().step_by(PAGE);
            token.iter_mut().zip(column).for_each(|(out, value)| *out = *value);
        }
    }
}

/// Turns the gradient of the weights into that of the scores.
#[inline(always)]
fn softmax_backward(gradient: &mut [f32], weights: &[f32], columns: usize) {
    for (gradient, weights) in gradient.chunks_mut(columns).zip(weights.chunks(columns)) {
        let mean = math::dot(weights, gradient);
        gradient.iter_mut().zip(weights).for_each(|(gradient, weight)| *gradient = weight * (*gradient - mean));
    }
}

/// The spans of a batch. Each tensor is [J, T, numbers of a token].
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub spans: &'a [Blocks],
    pub heads: Heads,
    pub paging: Paging,
}

impl<'a> Batch<'a> {
    /// In the order of a tensor's elements.
    fn by_head(self) -> Vec<Head<'a>> {
        let Self { spans, heads, paging } = self;
        (0..heads.kv).flat_map(|_| spans.iter().map(move |span| Head { span, heads, paging })).collect()
    }

    /// The elements of each of `by_head`, where a token has `width` of them.
    fn ranges(self, width: usize) -> impl Iterator<Item = Range<usize>> {
        let t = self.spans.last().map_or(0, |span| span.tokens.end);
        let of_span = move |head: usize, span: &Blocks| {
            (head * t + span.tokens.start) * width..(head * t + span.tokens.end) * width
        };
        (0..self.heads.kv).flat_map(move |head| self.spans.iter().map(move |span| of_span(head, span)))
    }

    fn split(self, all: &[f32], width: usize) -> Vec<&[f32]> {
        self.ranges(width).map(|range| &all[range]).collect()
    }

    fn split_mut(self, mut all: &mut [f32], width: usize) -> Vec<&mut [f32]> {
        self.ranges(width).map_while(|range| all.split_off_mut(..range.len())).collect()
    }

    pub fn forward(self, out: &Tensor, q: &Tensor, kv: &KeyValues) -> Result<()> {
        let Heads { group: g, width: d, .. } = self.heads;
        let (q, k, v) = (host::read(q)?, host::read(&kv.keys)?, host::read(&kv.values)?);
        let (q, k, v) = (self.split(&q, g * d), self.split(&k, d), self.split(&v, d));
        host::write(out, |out| {
            let tasks = (self.by_head(), self.split_mut(out, g * d), q, k, v).into_par_iter();
            tasks.for_each(|(head, out, q, k, v)| head.forward(out, q, k, v));
        })
    }

    pub fn backward(self, dq: &Tensor, dkv: &KeyValues, q: &Tensor, kv: &KeyValues, dy: &Tensor) -> Result<()> {
        let Heads { group: g, width: d, .. } = self.heads;
        let (q, k, v, dy) = (host::read(q)?, host::read(&kv.keys)?, host::read(&kv.values)?, host::read(dy)?);
        let (q, k, v, dy) = (self.split(&q, g * d), self.split(&k, d), self.split(&v, d), self.split(&dy, g * d));
        let run = |dq: &mut [f32], dk: &mut [f32], dv: &mut [f32]| {
            let (dq, dk, dv) = (self.split_mut(dq, g * d), self.split_mut(dk, d), self.split_mut(dv, d));
            let tasks = (self.by_head(), dq, dk, dv, q, k, v, dy).into_par_iter();
            tasks.for_each(|(head, dq, dk, dv, q, k, v, dy)| head.backward([dq, dk, dv], [q, k, v], dy));
        };
        host::write(dq, |dq| host::write(&dkv.keys, |dk| host::write(&dkv.values, |dv| run(dq, dk, dv))))??
    }
}
