//! The gated delta rule. For each token a head's state S decays, and moves what it holds for the key towards the value:
//!
//! ```text
//! surprise = value - decay S' key
//! S        = decay S + strength key surprise'
//! read     = S' query
//! ```
//!
//! The columns of S do not touch each other. A decode step and a pass over a whole text do the same arithmetic.

use super::{
    segments::{Segment, Segments},
    shape::{DeltaHeads, States},
    strip::{Lanes, Strip, columns, lanes},
};
use crate::{
    Engine,
    cpu::{Scratch, each_row},
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;
use std::ops::Range;

/// One head's signals of one token.
pub(super) struct Token<'a> {
    pub query: &'a [f32],
    pub key: &'a [f32],
    pub value: &'a [f32],
    pub strength: f32,
    pub decay: f32,
}

impl Token<'_> {
    /// Moves these columns of the state past the token, and returns their surprise.
    #[inline(always)]
    pub fn correct(&self, strip: &mut Strip, columns: Range<usize>) -> Lanes {
        let mut surprise = lanes(&self.value[columns], 1.0);
        surprise.iter_mut().zip(&strip.read(self.key)).for_each(|(value, held)| *value -= self.decay * held);
        strip.update(self.decay, self.key, lanes(&surprise, self.strength));
        surprise
    }
}

#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub heads: DeltaHeads,
    pub index: usize,
    pub signals: &'a [f32],
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub fn token(self, token: usize) -> Token<'a> {
        let Self { heads, index, .. } = self;
        let row = &self.signals[token * heads.signal_width()..];
        let query_start = index / (heads.values / heads.keys) * heads.key_width;
        Token {
            query: &row[query_start..][..heads.key_width],
            key: &row[heads.key_columns() + query_start..][..heads.key_width],
            value: &row[2 * heads.key_columns() + index * heads.value_width..][..heads.value_width],
            strength: row[heads.channels() + index],
            decay: row[heads.channels() + heads.values + index],
        }
    }

    /// `read` is [T, `value_width`], and `slots` has this head's state in each.
    #[inline(always)]
    fn run(self, read: &mut [f32], slots: &mut [f32], segment: Segment) {
        let DeltaHeads { key_width, value_width, .. } = self.heads;
        let size = self.heads.state_size();
        let of_slot = |slot: usize| slot * size..(slot + 1) * size;
        let mut passing = Scratch::new(size);
        match (segment.slot_before(), segment.slot_after()) {
            (None, None) => passing.fill(0.0),
            (None, Some(to)) => slots[of_slot(to)].fill(0.0),
            (Some(from), None) => passing.copy_from_slice(&slots[of_slot(from)]),
            (Some(from), Some(to)) if from != to => slots.copy_within(of_slot(from), to * size),
            _ => {}
        }
        let state = segment.slot_after().map_or(&mut passing[..], |to| &mut slots[of_slot(to)]);
        for (mut strip, columns) in Strip::all_of(state, key_width).zip(columns(value_width)) {
            for index in segment.tokens() {
                let token = self.token(index);
                token.correct(&mut strip, columns.clone());
                read[index * value_width..][columns.clone()].copy_from_slice(&strip.read(token.query)[..columns.len()]);
            }
        }
    }
}

impl Engine {
    pub(super) fn delta_rule(
        &self,
        read: &Tensor,
        signals: &Tensor,
        heads: DeltaHeads,
        segments: &Segments,
        States { matrices, .. }: &States,
    ) -> Result<()> {
        let _timer = self.timer("delta_rule");
        let (_, slots, size) = matrices.dims3()?;
        let Backend::Cpu(isa) = &self.backend else {
            for wave in segments.waves() {
                let tensors = [Out(read), Out(matrices), In(signals), In(&segments.table)];
                let args = heads.after(&[&tensors[..], &[wave.start, slots].map(Int)].concat());
                Launch::new("delta_rule", [wave.len(), heads.values, 1], heads.threads(), &args).run(self.gpu()?)?;
            }
            return Ok(());
        };
        let t = read.dim(0)?;
        let d = heads.value_width;
        let signals: &[f32] = &host::read(signals)?;
        let table: &[u32] = &host::read(&segments.table)?;
        let mut by_head = Scratch::new(read.elem_count());
        host::write(matrices, |matrices: &mut [f32]| {
            let tasks = by_head.par_chunks_mut(t * d).zip(matrices.par_chunks_mut(slots * size));
            tasks.enumerate().for_each(|(index, (read, slots))| {
                for &segment in Segment::all_in(table).iter().filter(|segment| !segment.tokens().is_empty()) {
                    isa.vectorised(
                        #[inline(always)]
                        || Head { heads, index, signals }.run(read, slots, segment),
                    );
                }
            });
        })?;
        let by_head: &[f32] = &by_head;
        each_row!(isa, read, d, d, |index, read| {
            read.copy_from_slice(&by_head[(index % heads.values * t + index / heads.values) * d..][..d]);
        });
        Ok(())
    }
}
