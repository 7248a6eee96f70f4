//! From the fused projection to attention's inputs in one pass: add the bias, rotate, and store keys and values.

use crate::{
    Engine, Heads, PAGE,
    cpu::{
        Scratch, each_row,
        math::add_into,
        pages::{Form, Paging},
    },
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::{Result, bail, ensure};
use candle_core::Tensor;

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
    /// For each of a head's D/2 pairs, the angle of one position.
    pub radians: Vec<f32>,
    /// Of the cosines and sines.
    pub amplitude: f32,
}

/// Each token's angles and cache slot; the same for every layer.
#[derive(Clone)]
pub struct Rotation {
    /// [T, D]: cosines, then sines.
    pub(super) angles: Tensor,
    pub(super) slots: Tensor,
    pub(super) slots_needed: usize,
    pub(super) rotates: bool,
}

impl Rotation {
    /// The same angles, for tokens that are stored elsewhere.
    pub fn in_slots(&self, engine: &Engine, slots: &[u32]) -> Result<Self> {
        let slots_needed = slots.iter().max().map_or(0, |last| *last as usize + 1);
        Ok(Self { slots: engine.upload(slots, slots.len())?, slots_needed, ..self.clone() })
    }

    /// The same slots, for a layer that has no RoPE.
    pub fn without_angles(&self) -> Self {
        Self { rotates: false, ..self.clone() }
    }
}

#[inline(always)]
fn rotate(head: &mut [f32], angles: &[f32], direction: f32) {
    let (first, second) = head.split_at_mut(head.len() / 2);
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
    pub fn rotation(&self, frequencies: &Frequencies, positions: &[u32], slots: &[u32]) -> Result<Rotation> {
        let Frequencies { radians, amplitude } = frequencies;
        let mut angles = Vec::with_capacity(2 * positions.len() * radians.len());
        for &position in positions {
            angles.extend(radians.iter().map(|angle| amplitude * (position as f32 * angle).cos()));
            angles.extend(radians.iter().map(|angle| amplitude * (position as f32 * angle).sin()));
        }
        Ok(Rotation {
            angles: self.upload(&angles, (positions.len(), 2 * radians.len()))?,
            slots: self.upload(slots, positions.len())?,
            slots_needed: slots.iter().max().map_or(0, |last| *last as usize + 1),
            rotates: true,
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
        let Heads { kv: j, group: g, width: d } = heads;
        let (Store::Batch(cache) | Store::Cache(Cache(cache))) = store;
        let is_paged = matches!(store, Store::Cache(_)) && !self.is_gpu();
        let s = cache.keys.dim(1)? * if is_paged { PAGE } else { 1 };
        let (t, fused) = (qkv.dim(0)?, heads.fused_width());
        ensure!(at.slots_needed <= s && at.angles.dims() == [t, d], "the rotation is for another batch");

        match &self.backend {
            Backend::Cpu(isa) => {
                let (qkv, bias): (&[f32], &[f32]) = (&host::read(qkv)?, &host::read(bias)?);
                let (angles, slots): (&[f32], &[u32]) = (&host::read(&at.angles)?, &host::read(&at.slots)?);
                each_row!(isa, q, g * d, g * d, |row, q| {
                    let (column, token) = (row / t * g * d, row % t);
                    add_into(q, &qkv[token * fused + column..], &bias[column..]);
                    for head in q.chunks_mut(d).filter(|_| at.rotates) {
                        rotate(head, &angles[token * d..], 1.0);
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
                            if part == 0 && at.rotates {
                                rotate(&mut out, &angles[token * d..], 1.0);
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
                let (k, v, angles, slots) = (Out(&cache.keys), Out(&cache.values), In(&at.angles), In(&at.slots));
                let rotates = Int(at.rotates.into());
                let args = [Out(q), k, v, In(qkv), In(bias), angles, slots, Int(s), Int(j), Int(g), Int(d), rotates];
                if self.is_wide(d / 2) {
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
        let Heads { kv: j, group: g, width: d } = heads;
        let _timer = self.timer("rope");
        let (t, fused) = (dkv.keys.dim(1)?, heads.fused_width());
        let dqkv = self.output((t, fused), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let (dq, angles): (&[f32], &[f32]) = (&host::read(dq)?, &host::read(&at.angles)?);
                let (dk, dv): (&[f32], &[f32]) = (&host::read(&dkv.keys)?, &host::read(&dkv.values)?);
                each_row!(isa, &dqkv, fused, fused, |token, row| {
                    for (start, from, width) in [(0, dq, g * d), (j * g * d, dk, d), (j * (g + 1) * d, dv, d)] {
                        for head in 0..j {
                            row[start + head * width..][..width]
                                .copy_from_slice(&from[(head * t + token) * width..][..width]);
                        }
                    }
                    for head in row[..j * (g + 1) * d].chunks_mut(d).filter(|_| at.rotates) {
                        rotate(head, &angles[token * d..], -1.0);
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let (dk, dv) = (In(&dkv.keys), In(&dkv.values));
                let args = [Out(&dqkv), In(dq), dk, dv, In(&at.angles), Int(j), Int(g), Int(d), Int(at.rotates.into())];
                if self.is_wide(d / 2) {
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
    pub const HEADS: [Heads; 3] = [
        Heads { kv: 4, group: 7, width: 128 },
        Heads { kv: 8, group: 4, width: 128 },
        Heads { kv: 1, group: 11, width: 24 },
    ];

    pub fn one_radian() -> Frequencies {
        Frequencies { radians: vec![1.0], amplitude: 1.0 }
    }

    #[test]
    fn value_and_gradient_match_the_reference() {
        let (positions, slots, t) = ([0, 257, 4000], [2, 0, 1], 3);
        for engine in engines() {
            // Plain at each shape, then sharpened as by YaRN, and then not rotated.
            let cases = HEADS.map(|heads| (heads, Some(1.0))).into_iter().chain([
                (HEADS[2], Some(1.25)),
                (HEADS[2], None),
                (HEADS[0], None),
            ]);
            for (heads @ Heads { kv: j, group: g, width: d }, amplitude) in cases {
                let frequencies: Vec<f32> = (0..d / 2).map(|i| 0.5f32.powi(i as i32 / 4)).collect();
                let fused = heads.fused_width();
                let (x, bias, dy) = (random(1, t * fused), random(2, fused), random(3, t * fused));
                // For each element of q, k and v in turn: its token and its head in the fused row.
                let sources = |order: [usize; 3]| -> Vec<(usize, usize)> {
                    let queries = (0..j * t * g).map(|i| (i / g % t, i / (g * t) * g + i % g));
                    queries.chain((0..2 * j * t).map(|i| (order[i % t], j * g + i / t))).collect()
                };
                let turn = |x: &[f64], token: usize, head: usize, sign: f64| -> Vec<f64> {
                    let Some(amplitude) = amplitude.filter(|_| head < j * (g + 1)) else { return x[..d].into() };
                    let position = sign * f64::from(positions[token]);
                    let element = |i: usize| {
                        let (sin, cos) = (position * f64::from(frequencies[i % (d / 2)])).sin_cos();
                        amplitude * (x[i] * cos + if i < d / 2 { -x[i + d / 2] } else { x[i - d / 2] } * sin)
                    };
                    (0..d).map(element).collect()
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

                let frequencies =
                    Frequencies { radians: frequencies.clone(), amplitude: amplitude.unwrap_or(1.0) as f32 };
                let at = engine.rotation(&frequencies, &positions, &slots).unwrap();
                let at = if amplitude.is_some() { at } else { at.without_angles() };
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
