//! The state of the answers being sampled. It lives on the device, so that steps follow each other without the host.

use super::row::{WORDS, as_rows, as_rows_mut, as_words};
use crate::{
    Engine, FastPath, Heads, PAGE, Rotation, Row, Softmax,
    cpu::each_row,
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::{Result, ensure};
use candle_core::{DType, Tensor};
use half::bf16;

/// As in tiles.cu.
const STACKED_QUERIES: usize = 64;
/// Fewer rows than this leave the card idle, so each prompt is split among several blocks.
pub(super) const BUSY_ROWS: usize = 512;
const MAX_SPLITS: usize = 4;
/// Up to this many rows, one block for each row and key-value head leaves half of an H100 idle.
const FEW_ROWS: usize = 16;
/// With four key-value heads, so many blocks fill an H100.
const OWN_BLOCKS: usize = 96;
/// Each part adds to the time that their merging takes.
const MAX_OWN_SPLITS: usize = 32;

pub(super) fn splits(rows: usize) -> usize {
    (BUSY_ROWS / rows).clamp(1, MAX_SPLITS)
}

/// The blocks that share a long answer's pages, for each key-value head. With 0, its row's one block reads them all.
pub(super) fn own_splits(rows: usize) -> usize {
    if rows > FEW_ROWS { 0 } else { (OWN_BLOCKS / rows).min(MAX_OWN_SPLITS) }
}

/// The most parts in any batch of up to `rows`.
fn part_rows(rows: usize) -> usize {
    (1..=rows).map(|rows| rows * (splits(rows) + own_splits(rows))).max().unwrap_or(1)
}

/// Cuts the rows into runs that share a prompt, and whose queries one block can stack.
fn mark_sharers(rows: &mut [Row], group: usize) {
    let most = (STACKED_QUERIES / group).max(1);
    for run in rows.chunk_by_mut(Row::shares_prompt).flat_map(|alike| alike.chunks_mut(most)) {
        run.iter_mut().for_each(|row| row.sharers = 0);
        run[0].sharers = run.len() as u32;
    }
}

/// A batch of rows on the device, with the small buffers that its steps use.
#[derive(Clone)]
pub struct Rows {
    pub(super) words: Tensor,
    /// The cache's pages that they use, in the order in which they count them.
    pub(super) pages: Tensor,
    group: usize,
    /// What the first kernel of `mma_decode` leaves for the second.
    pub(super) parts: Tensor,
    pub(super) log_sums: Tensor,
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
            at: Rotation { angles: first(&self.at.angles)?, slots: first(&self.at.slots)?, ..self.at.clone() },
            uniforms: first(&self.uniforms)?,
            draws: first(&self.draws)?,
            ..self.clone()
        })
    }

    /// A row's pages must hold all that it will read before the next write.
    pub fn write(&self, rows: &mut [Row], pages: &[u32]) -> Result<()> {
        let cache_pages = self.pages.elem_count();
        ensure!(rows.len() == self.words.dim(0)?, "the rows are for another batch");
        ensure!(
            pages.len() <= cache_pages && pages.iter().all(|page| (*page as usize) < cache_pages),
            "a page is outside the cache"
        );
        mark_sharers(rows, self.group);
        overwrite(&self.words, as_words(rows))?;
        overwrite(&self.pages, pages)
    }

    /// Fills `rows` with the first ones.
    pub fn read(&self, rows: &mut [Row]) -> Result<()> {
        let on_host = self.words.to_device(&candle_core::Device::Cpu)?;
        rows.copy_from_slice(&as_rows(&host::read(&on_host)?)[..rows.len()]);
        Ok(())
    }
}

/// The first rows of `tensor`.
fn overwrite(tensor: &Tensor, words: &[u32]) -> Result<()> {
    if tensor.device().is_cpu() {
        return host::write(tensor, |all: &mut [u32]| all[..words.len()].copy_from_slice(words));
    }
    Ok(tensor.flatten_all()?.slice_set(&Tensor::from_slice(words, words.len(), tensor.device())?, 0, 0)?)
}

impl Engine {
    /// Room for `count` rows in a cache of `pages`. A token has `angle_width` cosines and sines.
    pub fn rows(
        &self,
        count: usize,
        pages: usize,
        heads: Heads,
        angle_width: usize,
        stop_tokens: &[u32],
    ) -> Result<Rows> {
        let slots = pages * PAGE;
        ensure!(i32::try_from(slots).is_ok(), "the cache has too many slots");
        let angles = self.output((count, angle_width), DType::F32)?;
        let parts = if self.attends_by(FastPath::MmaDecode, heads) { part_rows(count) } else { 1 };
        Ok(Rows {
            words: self.output((count, WORDS), DType::U32)?,
            pages: Tensor::zeros(pages, DType::U32, self.device())?,
            group: heads.group,
            parts: self.output((parts, heads.query_width()), DType::F32)?,
            log_sums: self.log_sums(parts, heads)?,
            at: Rotation {
                angles,
                slots: self.output(count, DType::U32)?,
                slots_needed: slots,
                columns: 0..angle_width,
            },
            uniforms: self.output(count, DType::F64)?,
            draws: self.output((count, 2), DType::U32)?,
            stop_tokens: self.upload(&[stop_tokens, &[u32::MAX]].concat(), stop_tokens.len() + 1)?,
        })
    }

    /// Starts a step: embeds each row's last token into `x`, times `scale`, and sets `rows.at` from the angles of every place.
    pub fn embed_rows(
        &self,
        x: &Tensor,
        rows: &Rows,
        embedding: &Tensor,
        scale: f32,
        positions: &Rotation,
    ) -> Result<()> {
        let _timer = self.timer("embed");
        let ((r, h), d, Rotation { angles, slots, .. }) = (x.dims2()?, positions.angles.dim(1)?, &rows.at);
        match &self.backend {
            Backend::Cpu(isa) => {
                let (words, table): (&[u32], &[f32]) = (&host::read(&rows.words)?, &host::read(&positions.angles)?);
                let pages: &[u32] = &host::read(&rows.pages)?;
                let rows = as_rows(words);
                if embedding.dtype() == DType::BF16 {
                    let embedding: &[bf16] = &host::read(embedding)?;
                    each_row!(isa, x, h, h, |row, x| for (x, value) in
                        x.iter_mut().zip(&embedding[rows[row].last_id as usize * h..])
                    {
                        *x = value.to_f32() * scale;
                    });
                } else {
                    let embedding: &[f32] = &host::read(embedding)?;
                    each_row!(isa, x, h, h, |row, x| for (x, value) in
                        x.iter_mut().zip(&embedding[rows[row].last_id as usize * h..])
                    {
                        *x = value * scale;
                    });
                }
                each_row!(isa, angles, d, d, |row, angles| {
                    let place = rows[row].first_place as usize + rows[row].position();
                    angles.copy_from_slice(&table[place * d..][..d]);
                });
                each_row!(isa, slots, 1, 1, |row, slot: u32| slot[0] = rows[row].slot(pages));
                Ok(())
            }
            Backend::Gpu(gpu) => {
                let outputs = [x, angles, slots].map(Out);
                let inputs = [&rows.words, &rows.pages, embedding, &positions.angles].map(In);
                let args = [&outputs[..], &inputs, &[Int(h), Int(d), Float(scale)]].concat();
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
    use crate::{Frequencies, check::*, mix, ops::rope::tests::one_radian};

    #[test]
    fn rows_draw_by_their_keys_until_they_stop_and_feed_their_last_token() {
        let (keys, h) = ([5, 6, u64::MAX], 3584);
        // Under equal logits, a draw is the top bits of the row's number.
        let id = |key: u64, index: usize| (mix(mix(key) ^ index as u64) >> 56) as u32;
        let (stop, lengths) = (id(6, 2), [18, 3, 2]);
        for engine in engines() {
            let place = |((prompt_length, own_pages, own_length, limit), key)| {
                let mut row = Row::new(key, limit);
                (row.prompt_length, row.own_pages, row.own_length) = (prompt_length, own_pages, own_length);
                row
            };
            let mut state =
                Vec::from_iter([(2, 1, 50, 20), (2, 3, 1, 20), (7, 4, 1, 2)].into_iter().zip(keys).map(place));
            let rows = engine.rows(5, 5, Heads::new(1, 1, 2), 2, &[999, stop]).unwrap().first(3).unwrap();
            state[1].first_place = 72;
            rows.write(&mut state, &[0, 4, 2, 1, 3]).unwrap();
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

            let embedding = random(1, 256 * h);
            let x = engine.activations(3, h).unwrap();
            let all = Vec::from_iter(0..80);
            let [plain] = one_radian();
            let rope = Frequencies { long: Some((72, vec![0.5])), ..plain };
            let positions = engine.rotation(&[rope], &all, &all).unwrap();
            engine.embed_rows(&x, &rows, &activation(&engine, &embedding, (256, h)), 3.0, &positions).unwrap();
            let last =
                keys.into_iter().zip(lengths).map(|(key, length)| &embedding[id(key, length - 1) as usize * h..][..h]);
            assert_close(&engine, &x, &last.flatten().map(|value| 3.0 * value).collect::<Vec<_>>());
            assert_close(&engine, &rows.at.angles, [69f64, 2.5, 9.0].map(|at| [at.cos(), at.sin()]).as_flattened());
            assert_eq!(values(&rows.at.slots), [131.0, 67.0, 194.0]);
        }
    }
}
