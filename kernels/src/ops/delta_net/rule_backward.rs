//! The delta rule's gradient, with a state kept for each chunk and not for each token. G is the gradient of the state S.
//!
//! 1. Forwards, for the surprises and S at each checkpoint.
//! 2. Backwards, for the values' gradients and G at each checkpoint. A prefix ends with the sum of its branches' G.
//! 3. With those known the rows of S and G no longer touch each other, and nor do the chunks. So each chunk replays
//!    both by rows, for the gradients of the queries and keys.
//!
//! A log-decay's gradient is the sum of G times S. From one token to the one before, that sum grows by
//! `query . d_query - value . d_value`, so it needs both matrices only at the checkpoints.

use super::{
    rule::Head,
    segments::{Segment, Segments},
    shape::{CHUNK, DeltaHeads},
    strip::{STRIP, Strip, columns, lanes},
};
use crate::{
    Engine,
    cpu::{Scratch, math::dot},
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::Result;
use candle_core::{DType, Tensor};
use rayon::prelude::*;
use std::ops::Range;

/// One head's matrix at each checkpoint.
struct Checkpoints {
    all: Scratch,
    size: usize,
}

impl Checkpoints {
    fn new(count: usize, size: usize) -> Self {
        Self { all: Scratch::new(count * size), size }
    }

    fn at(&self, checkpoint: usize) -> &[f32] {
        &self.all[checkpoint * self.size..][..self.size]
    }

    /// Makes it a copy of another, or zeros.
    fn start(&mut self, checkpoint: usize, from: Option<usize>) -> &mut [f32] {
        let size = self.size;
        match from {
            Some(from) => self.all.copy_within(from * size..(from + 1) * size, checkpoint * size),
            None => self.all[checkpoint * size..][..size].fill(0.0),
        }
        &mut self.all[checkpoint * size..][..size]
    }

    #[inline(always)]
    fn add(&mut self, checkpoint: usize, later: usize) {
        let (early, late) = self.all.split_at_mut(later * self.size);
        early[checkpoint * self.size..].iter_mut().zip(&late[..self.size]).for_each(|(sum, part)| *sum += part);
    }
}

/// One token's row of the result.
struct Gradient<'a> {
    query: &'a mut [f32],
    key: &'a mut [f32],
    value: &'a mut [f32],
    /// Of the strength's logit, and of the log-decay.
    scalars: &'a mut [f32],
}

impl<'a> Gradient<'a> {
    #[inline(always)]
    fn of(gradients: &'a mut [f32], token: usize, heads: DeltaHeads) -> Self {
        let row = &mut gradients[token * heads.gradient_width()..][..heads.gradient_width()];
        let (query, rest) = row.split_at_mut(heads.key_width);
        let (key, rest) = rest.split_at_mut(heads.key_width);
        let (value, scalars) = rest.split_at_mut(heads.value_width);
        Self { query, key, value, scalars }
    }
}

struct Backward<'a> {
    head: Head<'a>,
    /// This head's columns start each row.
    d_read: &'a [f32],
    states: Checkpoints,
    d_states: Checkpoints,
    /// [T, `value_width`]
    surprises: Scratch,
}

impl Backward<'_> {
    #[inline(always)]
    fn run(&mut self, gradients: &mut [f32], segments: &[Segment]) {
        for segment in segments {
            self.states.start(segment.first_checkpoint(), segment.fork());
            for (checkpoint, tokens) in segment.chunks() {
                self.forwards(checkpoint, tokens);
            }
        }
        for segment in segments.iter().rev() {
            self.d_states.start(segment.last_checkpoint(), None);
            for branch in &segments[segment.branches()] {
                self.d_states.add(segment.last_checkpoint(), branch.first_checkpoint());
            }
            for (checkpoint, tokens) in segment.chunks().rev() {
                self.backwards(gradients, checkpoint, tokens.clone());
                self.by_rows(gradients, checkpoint, tokens.clone());
                self.scalars(gradients, checkpoint, tokens);
            }
        }
    }

    #[inline(always)]
    fn forwards(&mut self, checkpoint: usize, tokens: Range<usize>) {
        let DeltaHeads { key_width, value_width, .. } = self.head.heads;
        let state = self.states.start(checkpoint + 1, Some(checkpoint));
        for (mut strip, columns) in Strip::all_of(state, key_width).zip(columns(value_width)) {
            for index in tokens.clone() {
                let surprise = self.head.token(index).correct(&mut strip, columns.clone());
                self.surprises[index * value_width..][columns.clone()].copy_from_slice(&surprise[..columns.len()]);
            }
        }
    }

    #[inline(always)]
    fn backwards(&mut self, gradients: &mut [f32], checkpoint: usize, tokens: Range<usize>) {
        let heads = self.head.heads;
        let d_state = self.d_states.start(checkpoint, Some(checkpoint + 1));
        for (mut strip, columns) in Strip::all_of(d_state, heads.key_width).zip(columns(heads.value_width)) {
            for index in tokens.clone().rev() {
                let token = self.head.token(index);
                let d_read = &self.d_read[index * heads.value_columns()..][columns.clone()];
                strip.update(1.0, token.query, lanes(d_read, 1.0));
                let d_value = lanes(&strip.read(token.key), token.strength);
                strip.update(token.decay, token.key, lanes(&d_value, -token.decay));
                Gradient::of(gradients, index, heads).value[columns.clone()].copy_from_slice(&d_value[..columns.len()]);
            }
        }
    }

    #[inline(always)]
    fn by_rows(&self, gradients: &mut [f32], checkpoint: usize, tokens: Range<usize>) {
        let heads = self.head.heads;
        let DeltaHeads { key_width, value_width, .. } = heads;
        let surprise = |index: usize| &self.surprises[index * value_width..][..value_width];
        let d_read = |index: usize| &self.d_read[index * heads.value_columns()..][..value_width];
        let mut memory = Scratch::new(value_width * STRIP);
        for rows in columns(key_width) {
            let mut state = Strip::of_transpose(&mut memory, self.states.at(checkpoint), key_width, rows.clone());
            for index in tokens.clone() {
                let token = self.head.token(index);
                let gradient = Gradient::of(gradients, index, heads);
                let as_looked_up = lanes(&state.read(gradient.value), -token.decay);
                gradient.key[rows.clone()].copy_from_slice(&as_looked_up[..rows.len()]);
                state.update(token.decay, surprise(index), lanes(&token.key[rows.clone()], token.strength));
                gradient.query[rows.clone()].copy_from_slice(&state.read(d_read(index))[..rows.len()]);
            }

            let mut d_state =
                Strip::of_transpose(&mut memory, self.d_states.at(checkpoint + 1), key_width, rows.clone());
            for index in tokens.clone().rev() {
                let token = self.head.token(index);
                let gradient = Gradient::of(gradients, index, heads);
                d_state.update(1.0, d_read(index), lanes(&token.query[rows.clone()], 1.0));
                for (d_key, as_written) in gradient.key[rows.clone()].iter_mut().zip(&d_state.read(surprise(index))) {
                    *d_key += token.strength * as_written;
                }
                d_state.update(token.decay, gradient.value, lanes(&token.key[rows.clone()], -token.decay));
            }
        }
    }

    #[inline(always)]
    fn scalars(&self, gradients: &mut [f32], checkpoint: usize, tokens: Range<usize>) {
        let heads = self.head.heads;
        let mut d_log_decay = dot(self.states.at(checkpoint + 1), self.d_states.at(checkpoint + 1));
        for index in tokens.rev() {
            let token = self.head.token(index);
            let gradient = Gradient::of(gradients, index, heads);
            d_log_decay += dot(token.query, gradient.query) - dot(token.value, gradient.value);
            gradient.scalars[0] =
                (1.0 - token.strength) * dot(gradient.value, &self.surprises[index * heads.value_width..]);
            gradient.scalars[1] = d_log_decay;
        }
    }
}

impl Engine {
    /// [`values`, T, `gradient_width`] in f32. Heads that share a query and a key each have their own part of those.
    pub(super) fn delta_rule_backward(
        &self,
        signals: &Tensor,
        d_read: &Tensor,
        heads: DeltaHeads,
        segments: &Segments,
    ) -> Result<Tensor> {
        let _timer = self.timer("delta_rule_backward");
        let t = signals.dim(0)?;
        let gradients = self.output((heads.values, t, heads.gradient_width()), DType::F32)?;
        let Backend::Cpu(isa) = &self.backend else {
            self.launch_rule_backward(&gradients, signals, d_read, heads, segments)?;
            return Ok(gradients);
        };
        let checkpoints = segments.links()?.chunks.dim(0)?;
        let signals: &[f32] = &host::read(signals)?;
        let d_read: &[f32] = &host::read(d_read)?;
        let table: &[u32] = &host::read(&segments.table)?;
        host::write(&gradients, |gradients: &mut [f32]| {
            gradients.par_chunks_mut(t * heads.gradient_width()).enumerate().for_each(|(index, gradients)| {
                let mut backward = Backward {
                    head: Head { heads, index, signals },
                    d_read: &d_read[index * heads.value_width..],
                    states: Checkpoints::new(checkpoints, heads.state_size()),
                    d_states: Checkpoints::new(checkpoints, heads.state_size()),
                    surprises: Scratch::new(t * heads.value_width),
                };
                isa.vectorised(
                    #[inline(always)]
                    || backward.run(gradients, Segment::all_in(table)),
                );
            });
        })?;
        Ok(gradients)
    }

    fn launch_rule_backward(
        &self,
        gradients: &Tensor,
        signals: &Tensor,
        d_read: &Tensor,
        heads: DeltaHeads,
        segments: &Segments,
    ) -> Result<()> {
        let t = signals.dim(0)?;
        let chunks = &segments.links()?.chunks;
        let checkpoints = chunks.dim(0)?;
        let allowed = heads.values * DeltaHeads::CHECKPOINTS_PER_CHUNK * t.div_ceil(CHUNK);
        let heads_at_once = (allowed / checkpoints).clamp(1, heads.values);
        let matrices = (heads_at_once, checkpoints, heads.state_size());
        let states = &self.output(matrices, DType::F32)?;
        let d_states = &self.output(matrices, DType::F32)?;
        let surprises = &self.output((heads_at_once, t, heads.value_width), DType::F32)?;

        for first_head in (0..heads.values).step_by(heads_at_once) {
            let launch = |kernel, table, blocks: Range<usize>| {
                let tensors =
                    [Out(gradients), Out(states), Out(d_states), Out(surprises), In(signals), In(d_read), In(table)];
                let args = heads.after(&[&tensors[..], &[blocks.start, first_head, t, checkpoints].map(Int)].concat());
                let grid = [blocks.len(), heads_at_once.min(heads.values - first_head), 1];
                Launch::new(kernel, grid, heads.threads(), &args).run(self.gpu()?)
            };
            segments.waves().try_for_each(|wave| launch("delta_forwards", &segments.table, wave))?;
            segments.waves().rev().try_for_each(|wave| launch("delta_backwards", &segments.table, wave))?;
            launch("delta_by_rows", chunks, 0..checkpoints)?;
        }
        Ok(())
    }
}
