//! The state of the answers being sampled. It lives on the device, so that steps follow each other without the host.

use crate::{
    Engine, Rotation, Softmax,
    cpu::each_row,
    engine::Backend,
    gpu::{Arg::*, Launch},
    host, mix,
};
use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use half::bf16;
use std::ops::Range;

/// One answer, as `Row` in rows.cu. A finished row may stay in the batch: it repeats its step, and draws no more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Row {
    pub(super) prompt_start: u32,
    pub(super) prompt_length: u32,
    pub(super) own_start: u32,
    pub(super) drawn: u32,
    limit: u32,
    stopped: u32,
    key: [u32; 2],
    /// A ring of ids, each with the bits of its log-probability.
    draws: [[u32; 2]; Row::DRAWS],
}

const WORDS: usize = size_of::<Row>() / size_of::<u32>();

impl Row {
    /// The latest draws that a row holds, and so the steps that may pass before the host reads it.
    pub const DRAWS: usize = 16;

    /// An answer with these cache slots, which must be below 2^32. It may draw a token for each of its own.
    pub fn new(prompt: Range<usize>, own: Range<usize>, key: u64) -> Self {
        let [prompt_start, prompt_length, own_start, limit] =
            [prompt.start, prompt.len(), own.start, own.len()].map(|x| x as u32);
        let key = [mix(key) as u32, (mix(key) >> 32) as u32];
        Self { prompt_start, prompt_length, own_start, limit, key, ..Self::default() }
    }

    /// Fills a batch up to a graph's size, and touches only `slot`.
    pub fn idle(slot: usize) -> Self {
        Self { drawn: 1, ..Self::new(0..0, slot..slot + 1, 0) }
    }

    pub fn prompt(&self) -> Range<usize> {
        self.prompt_start as usize..(self.prompt_start + self.prompt_length) as usize
    }

    pub fn own(&self) -> Range<usize> {
        self.own_start as usize..(self.own_start + self.limit) as usize
    }

    /// The slot of the token that the next step reads.
    pub fn slot(&self) -> usize {
        (self.own_start + self.drawn - 1) as usize
    }

    /// Ids and log-probabilities, from the `first`th draw on.
    pub fn draws_from(&self, first: usize) -> impl Iterator<Item = (u32, f32)> {
        (first..self.drawn as usize)
            .map(|index| self.draws[index % Self::DRAWS])
            .map(|[id, bits]| (id, f32::from_bits(bits)))
    }

    pub fn draws_left(&self) -> usize {
        if self.stopped() { 0 } else { (self.limit - self.drawn) as usize }
    }

    /// Whether it drew a stop token.
    pub fn stopped(&self) -> bool {
        self.stopped != 0
    }

    fn last_id(&self) -> usize {
        self.draws[(self.drawn as usize - 1) % Self::DRAWS][0] as usize
    }

    fn uniform(&self) -> f64 {
        let key = u64::from(self.key[1]) << 32 | u64::from(self.key[0]);
        (mix(key ^ u64::from(self.drawn)) >> 11) as f64 / (1u64 << 53) as f64
    }

    fn record(&mut self, draw: [u32; 2], stop_tokens: &[u32]) {
        if self.draws_left() > 0 {
            self.draws[self.drawn as usize % Self::DRAWS] = draw;
            self.stopped = stop_tokens.contains(&draw[0]).into();
            self.drawn += 1;
        }
    }
}

pub(super) fn as_rows(words: &[u32]) -> &[Row] {
    // SAFETY: a `Row` is u32s and nothing else, so each is any bits of the other. Likewise below.
    unsafe { words.align_to() }.1
}

fn as_rows_mut(words: &mut [u32]) -> &mut [Row] {
    unsafe { words.align_to_mut() }.1
}

fn as_words(rows: &[Row]) -> &[u32] {
    unsafe { rows.align_to() }.1
}

/// A batch of rows on the device, with the small buffers that its steps use.
pub struct Rows {
    pub(super) words: Tensor,
    /// As of the last `embed_rows`.
    pub at: Rotation,
    uniforms: Tensor,
    draws: Tensor,
    /// With one more that is no token, because a tensor on a GPU cannot be empty.
    stop_tokens: Tensor,
}

impl Rows {
    /// The first rows, in the same memory.
    pub fn first(&self, count: usize) -> Result<Self> {
        let first = |tensor: &Tensor| tensor.narrow(0, 0, count);
        Ok(Self {
            words: first(&self.words)?,
            at: Rotation { angles: first(&self.at.angles)?, slots: first(&self.at.slots)?, ..self.at },
            uniforms: first(&self.uniforms)?,
            draws: first(&self.draws)?,
            stop_tokens: self.stop_tokens.clone(),
        })
    }

    pub fn write(&self, rows: &[Row]) -> Result<()> {
        ensure!(rows.len() == self.words.dim(0)?, "the rows are for another batch");
        ensure!(
            rows.iter().all(|row| row.prompt().end.max(row.own().end) <= self.at.slots_needed),
            "a row is outside the cache"
        );
        if self.words.device().is_cpu() {
            return host::write(&self.words, |words| words.copy_from_slice(as_words(rows)));
        }
        Ok(self.words.slice_set(&Tensor::from_slice(as_words(rows), self.words.shape(), self.words.device())?, 0, 0)?)
    }

    /// Fills `rows` with the first ones.
    pub fn read(&self, rows: &mut [Row]) -> Result<()> {
        let on_host = self.words.to_device(&candle_core::Device::Cpu)?;
        rows.copy_from_slice(&as_rows(&host::read(&on_host)?)[..rows.len()]);
        Ok(())
    }
}

impl Engine {
    /// Room for `count` rows in a cache of `slots`, whose heads are `head_width` wide.
    pub fn rows(&self, count: usize, slots: usize, head_width: usize, stop_tokens: &[u32]) -> Result<Rows> {
        ensure!(u32::try_from(slots).is_ok(), "the cache has too many slots");
        let angles = self.output((count, head_width), DType::F32)?;
        Ok(Rows {
            words: self.output((count, WORDS), DType::U32)?,
            at: Rotation { angles, slots: self.output(count, DType::U32)?, slots_needed: slots, rotates: true },
            uniforms: self.output(count, DType::F64)?,
            draws: self.output((count, 2), DType::U32)?,
            stop_tokens: self.upload(&[stop_tokens, &[u32::MAX]].concat(), stop_tokens.len() + 1)?,
        })
    }

    /// Starts a step: embeds each row's last token into `x`, and sets `rows.at` from the angles of every position.
    pub fn embed_rows(&self, x: &Tensor, rows: &Rows, embedding: &Tensor, positions: &Rotation) -> Result<()> {
        let _timer = self.timer("embed");
        let ((r, h), d, Rotation { angles, slots, .. }) = (x.dims2()?, positions.angles.dim(1)?, &rows.at);
        match &self.backend {
            Backend::Cpu(isa) => {
                let (words, table): (&[u32], &[f32]) = (&host::read(&rows.words)?, &host::read(&positions.angles)?);
                let rows = as_rows(words);
                if embedding.dtype() == DType::BF16 {
                    let embedding: &[bf16] = &host::read(embedding)?;
                    each_row!(isa, x, h, h, |row, x| for (x, value) in
                        x.iter_mut().zip(&embedding[rows[row].last_id() * h..])
                    {
                        *x = value.to_f32();
                    });
                } else {
                    let embedding: &[f32] = &host::read(embedding)?;
                    each_row!(isa, x, h, h, |row, x| x.copy_from_slice(&embedding[rows[row].last_id() * h..][..h]));
                }
                each_row!(isa, angles, d, d, |row, angles| {
                    angles.copy_from_slice(&table[(rows[row].prompt_length + rows[row].drawn - 1) as usize * d..][..d]);
                });
                each_row!(isa, slots, 1, 1, |row, slot: u32| slot[0] = rows[row].slot() as u32);
                Ok(())
            }
            Backend::Gpu(gpu) => {
                let (words, table) = (In(&rows.words), In(&positions.angles));
                let args = [Out(x), Out(angles), Out(slots), words, In(embedding), table, Int(h), Int(d)];
                Launch::new("embed_rows", [r, 1, 1], 256, &args).run(&**gpu)
            }
        }
    }

    /// Ends a step: each unfinished row draws a token, by its key and its length alone.
    pub fn draw(&self, rows: &Rows, logits: &Tensor, softmax: Softmax) -> Result<()> {
        let (_timer, r, Rows { words, uniforms, draws, stop_tokens, .. }) =
            (self.timer("sample"), logits.dim(0)?, rows);
        match &self.backend {
            Backend::Cpu(isa) => {
                {
                    let words: &[u32] = &host::read(words)?;
                    each_row!(isa, uniforms, 1, 1, |row, uniform: f64| uniform[0] = as_rows(words)[row].uniform());
                }
                self.sample(draws, logits, softmax, uniforms)?;
                let (draws, stop_tokens): (&[u32], &[u32]) = (&host::read(draws)?, &host::read(stop_tokens)?);
                host::write(words, |words| {
                    as_rows_mut(words)
                        .iter_mut()
                        .zip(draws.as_chunks().0)
                        .for_each(|(row, draw)| row.record(*draw, stop_tokens));
                })
            }
            Backend::Gpu(gpu) => {
                Launch::flat("row_uniforms", r, &[Out(uniforms), In(words), Int(r)]).run(&**gpu)?;
                self.sample(draws, logits, softmax, uniforms)?;
                let args = [Out(words), In(draws), In(stop_tokens), Int(stop_tokens.dim(0)?), Int(r)];
                Launch::flat("record_draws", r, &args).run(&**gpu)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{check::*, ops::rope::tests::one_radian};

    #[test]
    fn rows_draw_by_their_keys_until_they_stop_and_feed_their_last_token() {
        let (keys, h) = ([5, 6, u64::MAX], 3584);
        // Under equal logits, a draw is the top bits of the row's number.
        let id = |key: u64, index: usize| (mix(mix(key) ^ index as u64) >> 56) as u32;
        let (stop, lengths) = (id(6, 2), [18, 3, 2]);
        for engine in engines() {
            let mut state = [(0..2, 2..22), (0..2, 22..42), (42..49, 49..51)]
                .into_iter()
                .zip(keys)
                .map(|((prompt, own), key)| Row::new(prompt, own, key))
                .collect::<Vec<_>>();
            let rows = engine.rows(5, 51, 2, &[999, stop]).unwrap().first(3).unwrap();
            rows.write(&state).unwrap();
            let logits = typed(&engine, &[0.0; 3 * 256], (3, 256), DType::F32);
            (0..18).for_each(|_| engine.draw(&rows, &logits, Softmax { vocabulary: 256, temperature: 1.0 }).unwrap());
            rows.read(&mut state).unwrap();
            for ((row, key), length) in state.iter().zip(keys).zip(lengths) {
                let first = usize::saturating_sub(length, Row::DRAWS);
                assert!(row.draws_from(first).map(|draw| draw.0).eq((first..length).map(|index| id(key, index))));
                assert!(row.draws_from(first).all(|draw| (draw.1 + 256f32.ln()).abs() < 1e-5));
            }
            assert_eq!(
                state.iter().map(|row| (row.stopped(), row.draws_left())).collect::<Vec<_>>(),
                [(false, 2), (true, 0), (false, 0)]
            );

            let (embedding, x, all) = (random(1, 256 * h), engine.activations(3, h).unwrap(), Vec::from_iter(0..22));
            let positions = engine.rotation(&one_radian(), &all, &all).unwrap();
            engine.embed_rows(&x, &rows, &activation(&engine, &embedding, (256, h)), &positions).unwrap();
            let last =
                keys.into_iter().zip(lengths).map(|(key, length)| &embedding[id(key, length - 1) as usize * h..][..h]);
            assert_close(&engine, &x, &last.collect::<Vec<_>>().concat());
            assert_close(&engine, &rows.at.angles, [19f64, 4.0, 8.0].map(|at| [at.cos(), at.sin()]).as_flattened());
            assert_eq!(values(&rows.at.slots), [19.0, 24.0, 50.0]);
        }
    }
}
