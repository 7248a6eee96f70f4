//! From the fused projection to attention's inputs in one pass: add the bias, rotate, and store keys and values.

use crate::{
    Engine, Heads, PAGE,
    cpu::{
        Scratch, each_row,
        math::add_into,
        pages::{Form, Paging},
    },
    engine::Backend,
    gpu::{Arg, Arg::*, Launch, WIDE},
    host,
};
use anyhow::{Result, bail, ensure};
use candle_core::Tensor;
use std::ops::Range;

const THREADS: usize = 256;

/// One layer's keys and values, each [J, S, D].
#[derive(Clone)]
pub struct KeyValues {
    pub keys: Tensor,
    pub values: Tensor,
}

/// One layer's part of the sampler's cache. On a CPU each is [J, pages, words], as cpu/pages.rs lays them out.
pub struct Cache(pub(crate) KeyValues);

/// Where `rope` puts keys and values.
#[derive(Clone, Copy)]
pub enum Store<'a> {
    Batch(&'a KeyValues),
    Cache(&'a Cache),
}

#[derive(Clone, Debug)]
pub struct Frequencies {
    /// For each pair that turns, the angle of one position. A head's columns past those pairs stay as they are.
    pub radians: Vec<f32>,
    /// Of the cosines and sines.
    pub amplitude: f32,
    /// LongRoPE's second set, with a number N. The place N + p stands for position p with these angles.
    pub long: Option<(u32, Vec<f32>)>,
}

impl Frequencies {
    pub fn plain(radians: Vec<f32>) -> Self {
        Self { radians, amplitude: 1.0, long: None }
    }

    /// A head's columns that turn, and so a token's cosines and sines.
    pub fn width(&self) -> usize {
        2 * self.radians.len()
    }

    fn append_angles(&self, place: u32, angles: &mut Vec<f32>) {
        let (position, radians) = match &self.long {
            Some((start, radians)) if place >= *start => (place - start, radians),
            _ => (place, &self.radians),
        };
        angles.extend(radians.iter().map(|angle| self.amplitude * (position as f32 * angle).cos()));
        angles.extend(radians.iter().map(|angle| self.amplitude * (position as f32 * angle).sin()));
    }
}

/// Each token's angles and cache slot; the same for every layer.
#[derive(Clone)]
pub struct Rotation {
    /// A row for each token: the cosines and then the sines, for each of the model's `Frequencies` in turn.
    pub(super) angles: Tensor,
    /// Those that the layer at hand takes.
    pub(super) columns: Range<usize>,
    pub(super) slots: Tensor,
    pub(super) slots_needed: usize,
}

impl Rotation {
    /// The same angles, for tokens that are stored elsewhere.
    pub fn in_slots(&self, engine: &Engine, slots: &[u32]) -> Result<Self> {
        let slots_needed = slots.iter().max().map_or(0, |last| *last as usize + 1);
        Ok(Self { slots: engine.upload(slots, slots.len())?, slots_needed, ..self.clone() })
    }

    /// The same slots, for a layer that takes these columns of the angles. A layer without RoPE takes none.
    pub fn by(&self, columns: Range<usize>) -> Self {
        Self { columns, ..self.clone() }
    }

    /// Gives each token's part of `angles`, which are the tensor's elements.
    fn by_token<'a>(&self, angles: &'a [f32]) -> impl Fn(usize) -> &'a [f32] {
        let stride = self.angles.dims()[1];
        let Range { start, end } = self.columns;
        move |token| &angles[token * stride + start..token * stride + end]
    }

    /// As `Turn` in rope_place.cu.
    fn args(&self) -> [Arg<&Tensor>; 4] {
        [In(&self.angles), Int(self.angles.dims()[1]), Int(self.columns.start), Int(self.columns.len())]
    }

    /// Whether eight pairs at a time are alike, and their angles aligned.
    fn suits_wide_kernels(&self) -> bool {
        [self.angles.dims()[1], self.columns.start, self.columns.len() / 2].iter().all(|size| size.is_multiple_of(WIDE))
    }
}

#[inline(always)]
fn rotate(head: &mut [f32], angles: &[f32], direction: f32) {
    let (first, second) = head[..angles.len()].split_at_mut(angles.len() / 2);
    let (cos, sin) = angles.split_at(first.len());
    for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
        (*a, *b) = (*a * cos - *b * sin * direction, *b * cos + *a * sin * direction);
    }
}

impl Engine {
    pub(crate) fn paging(&self, heads: Heads) -> Result<Paging> {
        let Backend::Cpu(isa) = self.backend else { bail!("only a CPU lays keys and values out for its tiles") };
        Ok(Paging { isa, width: heads.width, pairs: self.rounds(isa) })
    }

    pub fn cache(&self, heads: Heads, pages: usize) -> Result<Cache> {
        if self.is_gpu() {
            return Ok(Cache(self.key_values(heads, pages * PAGE)?));
        }
        let shape = (heads.kv, pages, self.paging(heads)?.page_words());
        Ok(Cache(KeyValues { keys: self.output(shape, self.dtype())?, values: self.output(shape, self.dtype())? }))
    }

    /// Its slots hold nothing until `rope` writes them.
    pub fn key_values(&self, heads: Heads, slots: usize) -> Result<KeyValues> {
        let shape = (heads.kv, slots, heads.width);
        Ok(KeyValues { keys: self.output(shape, self.dtype())?, values: self.output(shape, self.dtype())? })
    }

    /// Angles are f32 in every precision: bf16 cannot tell position 257 from 256.
    pub fn rotation(&self, ropes: &[Frequencies], places: &[u32], slots: &[u32]) -> Result<Rotation> {
        let width: usize = ropes.iter().map(Frequencies::width).sum();
        let mut angles = Vec::with_capacity(places.len() * width);
        for &place in places {
            ropes.iter().for_each(|rope| rope.append_angles(place, &mut angles));
        }
        Ok(Rotation {
            angles: self.upload(&angles, (places.len(), width))?,
            columns: 0..width,
            slots: self.upload(slots, places.len())?,
            slots_needed: slots.iter().max().map_or(0, |last| *last as usize + 1),
        })
    }

    /// Queries are [J, T G, D], so that all that share a key head are one matrix.
    pub fn rope(
        &self,
        q: &Tensor,
        store: Store,
        qkv: &Tensor,
        bias: &Tensor,
        heads: Heads,
        at: &Rotation,
    ) -> Result<()> {
        let _timer = self.timer("rope");
        let Heads { kv: j, group: g, width: d, .. } = heads;
        let (Store::Batch(cache) | Store::Cache(Cache(cache))) = store;
        let is_paged = matches!(store, Store::Cache(_)) && !self.is_gpu();
        let s = cache.keys.dim(1)? * if is_paged { PAGE } else { 1 };
        let (t, fused) = (qkv.dim(0)?, heads.fused_width());
        let fits = at.slots_needed <= s && at.angles.dim(0)? == t && at.columns.len() <= d;
        ensure!(fits, "the rotation is for another batch");

        match &self.backend {
            Backend::Cpu(isa) => {
                let (qkv, bias): (&[f32], &[f32]) = (&host::read(qkv)?, &host::read(bias)?);
                let (angles, slots): (&[f32], &[u32]) = (&host::read(&at.angles)?, &host::read(&at.slots)?);
                let angles = at.by_token(angles);
                each_row!(isa, q, g * d, g * d, |row, q| {
                    let (column, token) = (row / t * g * d, row % t);
                    add_into(q, &qkv[token * fused + column..], &bias[column..]);
                    for head in q.chunks_mut(d) {
                        rotate(head, angles(token), 1.0);
                    }
                });
                let paging = self.paging(heads)?;
                for (part, (tensor, form)) in
                    [(&cache.keys, Form::Columns), (&cache.values, Form::Rows)].into_iter().enumerate()
                {
                    each_row!(isa, tensor, tensor.elem_count() / j, t * d, |head, stored| {
                        let column = heads.query_width() + (part * j + head) * d;
                        let mut out = Scratch::new(d);
                        for (token, slot) in slots.iter().enumerate() {
                            add_into(&mut out, &qkv[token * fused + column..], &bias[column..]);
                            if part == 0 {
                                rotate(&mut out, angles(token), 1.0);
                            }
                            if is_paged {
                                paging.put(stored, form, *slot as usize, &out);
                            } else {
                                stored[*slot as usize * d..][..d].copy_from_slice(&out);
                            }
                        }
                    });
                }
            }
            Backend::Gpu(gpu) => {
                let tensors = [Out(q), Out(&cache.keys), Out(&cache.values), In(qkv), In(bias), In(&at.slots)];
                let args = [&tensors[..], &[Int(s), Int(j), Int(g), Int(d)], &at.args()].concat();
                if self.is_wide(d / 2) && at.suits_wide_kernels() {
                    Launch::wide("rope_wide", t, fused / 2, &args).run_fast(&**gpu)?;
                } else {
                    Launch::new("rope", [t, (fused / 2).div_ceil(THREADS), 1], THREADS, &args).run(&**gpu)?;
                }
            }
        }
        Ok(())
    }

    /// For a batch whose slots are its token indices, as in training.
    pub fn rope_backward(&self, dq: &Tensor, dkv: &KeyValues, heads: Heads, at: &Rotation) -> Result<Tensor> {
        let Heads { kv: j, group: g, width: d, .. } = heads;
        let _timer = self.timer("rope");
        let (t, fused) = (dkv.keys.dim(1)?, heads.fused_width());
        let dqkv = self.output((t, fused), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let (dq, angles): (&[f32], &[f32]) = (&host::read(dq)?, &host::read(&at.angles)?);
                let angles = at.by_token(angles);
                let (dk, dv): (&[f32], &[f32]) = (&host::read(&dkv.keys)?, &host::read(&dkv.values)?);
                each_row!(isa, &dqkv, fused, fused, |token, row| {
                    for (start, from, width) in [(0, dq, g * d), (j * g * d, dk, d), (j * (g + 1) * d, dv, d)] {
                        for head in 0..j {
                            row[start + head * width..][..width]
                                .copy_from_slice(&from[(head * t + token) * width..][..width]);
                        }
                    }
                    for head in row[..j * (g + 1) * d].chunks_mut(d) {
                        rotate(head, angles(token), -1.0);
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let tensors = [Out(&dqkv), In(dq), In(&dkv.keys), In(&dkv.values)];
                let args = [&tensors[..], &[Int(j), Int(g), Int(d)], &at.args()].concat();
                if self.is_wide(d / 2) && at.suits_wide_kernels() {
                    Launch::wide("rope_backward_wide", t, fused / 2, &args).run_fast(&**gpu)?;
                } else {
                    Launch::new("rope_backward", [t, (fused / 2).div_ceil(THREADS), 1], THREADS, &args).run(&**gpu)?;
                }
            }
        }
        Ok(dqkv)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::check::*;
    use candle_core::DType;

    /// Qwen2.5-7B, Llama-3.1-8B, and a shape that divides nothing evenly.
    pub const HEADS: [Heads; 3] = [Heads::new(4, 7, 128), Heads::new(8, 4, 128), Heads::new(1, 11, 24)];

    pub fn one_radian() -> [Frequencies; 1] {
        [Frequencies::plain(vec![1.0])]
    }

    #[test]
    fn value_and_gradient_match_the_reference() {
        let (positions, slots, t) = ([0, 257, 4000], [2, 0, 1], 3);
        for engine in engines() {
            // Whole at each shape; sharpened as by YaRN; not rotated; and in part, as in Phi-4-mini and Qwen3.5.
            let cases = HEADS.map(|heads| (heads, heads.width, 1.0)).into_iter().chain([
                (HEADS[2], 24, 1.25),
                (HEADS[2], 0, 1.0),
                (HEADS[0], 0, 1.0),
                (HEADS[2], 10, 1.0),
                (Heads::new(2, 3, 128), 96, 1.25),
                (Heads::new(1, 2, 256), 64, 1.0),
            ]);
            for (heads @ Heads { kv: j, group: g, width: d, .. }, turned, amplitude) in cases {
                let half = turned / 2;
                let frequencies: Vec<f32> = (0..half).map(|i| 0.5f32.powi(i as i32 / 4)).collect();
                let fused = heads.fused_width();
                let (x, bias, dy) = (random(1, t * fused), random(2, fused), random(3, t * fused));
                // For each element of q, k and v in turn: its token and its head in the fused row.
                let sources = |order: [usize; 3]| -> Vec<(usize, usize)> {
                    let queries = (0..j * t * g).map(|i| (i / g % t, i / (g * t) * g + i % g));
                    queries.chain((0..2 * j * t).map(|i| (order[i % t], j * g + i / t))).collect()
                };
                let turn = |x: &[f64], token: usize, head: usize, sign: f64| -> Vec<f64> {
                    let turned = if head < j * (g + 1) { turned } else { 0 };
                    let position = sign * f64::from(positions[token]);
                    let element = |i: usize| {
                        let (sin, cos) = (position * f64::from(frequencies[i % half])).sin_cos();
                        amplitude * (x[i] * cos + if i < half { -x[i + half] } else { x[i - half] } * sin)
                    };
                    (0..turned).map(element).chain(x[turned..d].iter().copied()).collect()
                };
                let forward = |x: &[f64], order| -> Vec<f64> {
                    let x: Vec<f64> = x.iter().zip(bias.iter().cycle()).map(|(x, b)| x + b).collect();
                    sources(order).into_iter().flat_map(|(t, h)| turn(&x[t * fused + h * d..], t, h, 1.0)).collect()
                };
                let mut dx = vec![0.0; t * fused];
                for ((token, head), dy) in sources([0, 1, 2]).into_iter().zip(dy.chunks(d)) {
                    dx[token * fused + head * d..][..d].copy_from_slice(&turn(dy, token, head, -1.0));
                }
                assert_is_gradient(|x| forward(x, [0, 1, 2]), &x, &dy, &dx);

                // Another layer's angles come first.
                let own = Frequencies { amplitude: amplitude as f32, ..Frequencies::plain(frequencies.clone()) };
                let ropes = [Frequencies::plain(vec![0.3; 8]), own];
                let at = engine.rotation(&ropes, &positions, &slots).unwrap().by(16..16 + turned);
                let (cache, bias) = (engine.key_values(heads, t).unwrap(), typed(&engine, &bias, fused, DType::F32));
                let q = engine.output((j, t * g, d), engine.dtype()).unwrap();
                engine.rope(&q, Store::Batch(&cache), &activation(&engine, &x, (t, fused)), &bias, heads, &at).unwrap();
                let all = Tensor::cat(&[q, cache.keys, cache.values].map(|part| part.flatten_all().unwrap()), 0);
                assert_close(&engine, &all.unwrap(), &forward(&x, [1, 2, 0]));

                let (dq, dkv) = dy.split_at(t * heads.query_width());
                let [keys, values] =
                    [0, 1].map(|part| activation(&engine, &dkv[part * j * t * d..][..j * t * d], (j, t, d)));
                let dq = activation(&engine, dq, (j, t * g, d));
                assert_close(
                    &engine,
                    &engine.rope_backward(&dq, &KeyValues { keys, values }, heads, &at).unwrap(),
                    &dx,
                );
            }
        }
    }

    #[test]
    fn position_257_is_not_rounded_to_256() {
        for engine in engines() {
            assert!((values(&engine.rotation(&one_radian(), &[257], &[0]).unwrap().angles)[0] - 0.81931).abs() < 1e-5);
        }
    }
}
