//! A frozen product with its adapter: `x W' + low B`, where `low = scale x A`. Projections that are fused have their
//! A side by side and their B on a diagonal, so that all of them take one product for `low`. The second is part of
//! the frozen one: on a CPU in the same tile, and on a GPU as `[x low] [W B']'`.

use super::frozen::{Direction, SPARE_COLUMNS, Storage, pack};
use crate::{
    Engine, FastPath, Frozen, Mask, Write,
    cpu::gemm::{Left, Packed, Right, Shape, Target, multiply_packed},
    engine::Backend,
    host,
    precision::Quantised,
};
use anyhow::Result;
use candle_core::Tensor;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One fused product's share of an adapter, or of its gradient.
pub struct LoraWeights {
    /// [inputs, projections x rank]
    pub a: Tensor,
    /// Each [rank, outputs].
    pub b: Vec<Tensor>,
}

impl LoraWeights {
    /// [projections x rank, all outputs]
    fn diagonal(&self) -> Result<Tensor> {
        let (rank, last) = (self.b[0].dim(0)?, self.b.len() - 1);
        let padded =
            self.b.iter().enumerate().map(|(index, b)| b.pad_with_zeros(0, index * rank, (last - index) * rank));
        Ok(Tensor::cat(&padded.collect::<Result<Vec<_>, _>>()?, 1)?.contiguous()?)
    }

    /// Each projection's columns of a low-rank activation and of the fused output.
    fn parts(&self, low: &Tensor, output: &Tensor) -> Result<Vec<(Tensor, Tensor)>> {
        let mut column = 0;
        let part = |(index, b): (usize, &Tensor)| {
            let (rank, outputs) = b.dims2()?;
            column += outputs;
            Ok((low.narrow(1, index * rank, rank)?, output.narrow(1, column - outputs, outputs)?))
        };
        self.b.iter().enumerate().map(part).collect()
    }
}

/// Weights made ready for products. Only `replace` may change them.
pub struct Lora {
    weights: LoraWeights,
    scale: f32,
    fused: Option<Fused>,
}

enum Fused {
    /// By `Direction`: the operand that gives the low-rank activation, and the one that takes it.
    Packed(Vec<[Packed; 2]>),
    /// A with zeros for the spare columns that it does not need.
    Appended { a: Tensor, id: u64 },
}

impl Lora {
    /// Becomes `newer`, which has the same shape. On a GPU it keeps its memory, which graphs may refer to.
    pub fn replace(&mut self, newer: Self) -> Result<()> {
        if let Some(Fused::Packed(_)) = self.fused {
            *self = newer;
            return Ok(());
        }
        self.weights.a.slice_set(&newer.weights.a, 0, 0)?;
        for (b, newer) in self.weights.b.iter().zip(&newer.weights.b) {
            b.slice_set(newer, 0, 0)?;
        }
        if let (Some(Fused::Appended { a, id }), Some(Fused::Appended { a: newer, id: newer_id })) =
            (&mut self.fused, &newer.fused)
        {
            a.slice_set(newer, 0, 0)?;
            *id = *newer_id;
        }
        Ok(())
    }

    /// Puts B in the weight's spare columns, where it is to be there. Policies share a base, and take turns at those.
    pub fn install(&self, weight: &Frozen) -> Result<()> {
        if let (Some(Fused::Appended { id, .. }), Storage::Gpu { wide, holds, .. }) = (&self.fused, &weight.storage)
            && holds.load(Relaxed) != *id
        {
            let b = self.weights.diagonal()?.pad_with_zeros(0, 0, SPARE_COLUMNS - self.weights.a.dim(1)?)?;
            wide.slice_set(&b.t()?.contiguous()?, 1, weight.inputs)?;
            holds.store(*id, Relaxed);
        }
        Ok(())
    }
}

/// A product's input, with its low-rank activation.
pub struct Input {
    pub x: Tensor,
    pub low: Tensor,
    /// Where the two are columns of one matrix: that, and all its spare columns.
    joined: Option<[Tensor; 2]>,
    /// Room for `x` in FP8, if the product is to be in that.
    fp8: Option<Quantised>,
}

impl Input {
    /// The first rows, in the same memory.
    pub fn first(&self, rows: usize) -> Result<Self> {
        let first = |tensor: &Tensor| tensor.narrow(0, 0, rows);
        let joined = self.joined.as_ref().map(|[wide, spare]| anyhow::Ok([first(wide)?, first(spare)?])).transpose()?;
        let fp8 = self.fp8.as_ref().map(|fp8| fp8.first(rows)).transpose()?;
        Ok(Self { x: first(&self.x)?, low: first(&self.low)?, joined, fp8 })
    }
}

impl Engine {
    fn appends(&self, ranks: usize) -> bool {
        self.is_gpu() && self.fast.has(FastPath::FusedLora) && ranks <= SPARE_COLUMNS
    }

    /// `ranks` is the rank times the fused projections, and 0 without an adapter.
    pub fn input(&self, tokens: usize, width: usize, ranks: usize) -> Result<Input> {
        if ranks == 0 || !self.appends(ranks) {
            let (x, low) = (self.activations(tokens, width)?, self.activations(tokens, ranks.max(1))?);
            return Ok(Input { x, low, joined: None, fp8: None });
        }
        let wide = self.activations(tokens, width + SPARE_COLUMNS)?;
        let (x, spare) = (wide.narrow(1, 0, width)?, wide.narrow(1, width, SPARE_COLUMNS)?);
        Ok(Input { x, low: spare.narrow(1, 0, ranks)?, joined: Some([wide, spare]), fp8: None })
    }

    /// The same for a decode step, whose products are in FP8 if that is switched on.
    pub fn input_for_sampling(&self, tokens: usize, width: usize, ranks: usize) -> Result<Input> {
        let fp8 = self.fast.has(FastPath::Fp8).then(|| self.quantised(tokens, width)).transpose()?;
        Ok(Input { fp8, ..self.input(tokens, width, ranks)? })
    }

    /// `weights` have the type of activations. Without `backward`, that direction takes the plain path.
    pub fn lora(&self, weights: LoraWeights, scale: f32, backward: bool) -> Result<Lora> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (_timer, ranks) = (self.timer("lora_setup"), weights.a.dim(1)?);
        let fused = match self.backend {
            Backend::Cpu(isa) => {
                let (a, b, bf16) = (&weights.a, &weights.diagonal()?, self.rounds(isa));
                let mut packed = vec![[pack(a, false, bf16)?, pack(b, false, bf16)?]];
                if backward {
                    packed.push([pack(b, true, bf16)?, pack(a, true, bf16)?]);
                }
                Some(Fused::Packed(packed))
            }
            Backend::Gpu(_) if self.appends(ranks) => {
                let a = weights.a.pad_with_zeros(1, 0, SPARE_COLUMNS - ranks)?;
                Some(Fused::Appended { a, id: NEXT_ID.fetch_add(1, Relaxed) })
            }
            Backend::Gpu(_) => None,
        };
        Ok(Lora { weights, scale, fused })
    }

    /// Writes `y` and `input.low`. Projections that are fused share one dropout mask.
    pub fn project(
        &self,
        y: &Tensor,
        input: &Input,
        weight: &Frozen,
        lora: Option<&Lora>,
        dropout: Option<&Mask>,
    ) -> Result<()> {
        let (_timer, Input { x, low, joined, fp8 }) = (self.timer("project"), input);
        let in_fp8 = fp8.as_ref().zip(weight.fp8.as_ref());
        let frozen_product = |write| match in_fp8 {
            Some((scratch, weight)) => self.fp8_product(y, x, scratch, weight, write),
            None => self.frozen_product(y, x, weight, Direction::Forward, write),
        };
        let Some(lora) = lora else { return frozen_product(Write::Replace) };
        if dropout.is_none()
            && in_fp8.is_none()
            && self.packed_product([y, x, low], weight, lora, Direction::Forward)?
        {
            return Ok(());
        }
        let kept = dropout.map_or(Ok(x.clone()), |dropout| self.dropout(x, dropout))?;
        if let (Some(Fused::Appended { a, .. }), Storage::Gpu { wide, .. }, Some([both, spare])) =
            (&lora.fused, &weight.storage, joined)
        {
            lora.install(weight)?;
            self.matmul(&kept, a, lora.scale, Write::Replace, spare)?;
            if in_fp8.is_none() {
                return self.matmul(both, &wide.t()?, 1.0, Write::Replace, y);
            }
            self.matmul(spare, &wide.narrow(1, weight.inputs, SPARE_COLUMNS)?.t()?, 1.0, Write::Replace, y)?;
            return frozen_product(Write::Add);
        }
        // The adapter's part goes first: added to a sum already rounded to bf16, a small one would be rounded away.
        self.matmul(&kept, &lora.weights.a, lora.scale, Write::Replace, low)?;
        for (b, (low, y)) in lora.weights.b.iter().zip(lora.weights.parts(low, y)?) {
            self.matmul(&low, b, 1.0, Write::Replace, &y)?;
        }
        frozen_product(Write::Add)
    }

    /// Adds to the adapter's `gradient`, and returns that of the input.
    pub fn project_backward(
        &self,
        dy: &Tensor,
        input: &Input,
        weight: &Frozen,
        lora: &Lora,
        dropout: Option<&Mask>,
        gradient: &LoraWeights,
    ) -> Result<Tensor> {
        let (timer, t, weights) = (self.timer("project_backward"), dy.dim(0)?, &lora.weights);
        let (dx, d_low) = (self.activations(t, weight.inputs)?, self.activations(t, input.low.dim(1)?)?);
        if dropout.is_some() || !self.packed_product([&dx, dy, &d_low], weight, lora, Direction::Backward)? {
            for (b, (d_low, dy)) in weights.b.iter().zip(weights.parts(&d_low, dy)?) {
                self.matmul(&dy, &b.t()?, lora.scale, Write::Replace, &d_low)?;
            }
            self.matmul(&d_low, &weights.a.t()?, 1.0, Write::Replace, &dx)?;
            if let Some(dropout) = dropout {
                dx.slice_set(&self.dropout(&dx, dropout)?, 0, 0)?;
            }
            self.frozen_product(&dx, dy, weight, Direction::Backward, Write::Add)?;
        }
        drop(timer);
        let _timer = self.timer("lora_gradient");
        for (gradient, (low, dy)) in gradient.b.iter().zip(weights.parts(&input.low, dy)?) {
            self.add_product_over_tokens(&low, &dy, gradient)?;
        }
        let kept = dropout.map_or(Ok(input.x.clone()), |dropout| self.dropout(&input.x, dropout))?;
        self.add_product_over_tokens(&kept, &d_low, &gradient.a)?;
        Ok(dx)
    }

    /// The CPU's path, which is the same in both directions. False if the adapter was not packed for this one.
    fn packed_product(&self, [y, x, low]: [&Tensor; 3], weight: &Frozen, lora: &Lora, way: Direction) -> Result<bool> {
        let (Backend::Cpu(isa), Storage::Cpu(frozen), Some(Fused::Packed(packed))) =
            (&self.backend, &weight.storage, &lora.fused)
        else {
            return Ok(false);
        };
        let Some([down, up]) = packed.get(way as usize) else { return Ok(false) };
        let ((t, ranks), outputs, values) = (low.dims2()?, y.dim(1)?, host::read(x)?);
        let left = Left::new(*isa, &values, x.dim(1)?, self.rounds(*isa));
        host::write(low, |c| {
            multiply_packed(
                *isa,
                (&left, Right::AsPacked(down)),
                None,
                Target { c, shape: Shape::dense(t, ranks), alpha: lora.scale, add: false },
            );
        })?;
        let low = host::read(low)?;
        let low = Left::new(*isa, &low, ranks, self.rounds(*isa));
        host::write(y, |c| {
            let to = Target { c, shape: Shape::dense(t, outputs), alpha: 1.0, add: false };
            multiply_packed(*isa, (&left, way.operand(frozen)), Some((&low, up)), to);
        })?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FastPaths, Precision, check::*};
    use candle_core::DType;

    /// Row-major `a` [m, k] times `b` [k, n].
    fn times(a: &[f64], b: &[f64], k: usize) -> Vec<f64> {
        let n = b.len() / k;
        (0..a.len() / k * n).map(|i| (0..k).map(|j| a[i / n * k + j] * b[j * n + i % n]).sum()).collect()
    }

    fn flipped(a: &[f64], columns: usize) -> Vec<f64> {
        let rows = a.len() / columns;
        (0..a.len()).map(|i| a[i % rows * columns + i / rows]).collect()
    }

    #[test]
    fn value_and_gradients_match_the_reference_on_fused_and_plain_paths_for_adapters_that_take_turns() {
        let plain = |engine: Engine| engine.with_fast_paths(FastPaths::NONE);
        for engine in engines().into_iter().chain(engines().into_iter().filter(Engine::is_gpu).map(plain)) {
            for (t, inputs, parts, rank) in
                [(2, 3584, &[64, 16, 16][..], 16), (14, 37, &[70, 3], 5), (3, 8, &[9, 9], 33)]
            {
                let (outputs, ranks) = (parts.iter().sum::<usize>(), parts.len() * rank);
                let (x, w, dy) = (random(1, t * inputs), random(2, outputs * inputs), random(3, t * outputs));
                let frozen =
                    engine.freeze(&typed(&Engine::cpu(Precision::F32), &w, (outputs, inputs), DType::BF16)).unwrap();
                let part_of: Vec<usize> =
                    parts.iter().enumerate().flat_map(|(part, width)| vec![part; *width]).collect();
                for seed in [4, 6] {
                    let (a, mut b) = (random(seed, inputs * ranks), random(seed + 1, ranks * outputs));
                    let own = |i: usize| i / outputs / rank == part_of[i % outputs];
                    b.iter_mut().enumerate().for_each(|(i, b)| *b *= f64::from(own(i)));
                    let blocks = |all: &[f64], part: usize| -> Vec<f64> {
                        (0..all.len()).filter(|i| own(*i) && part_of[i % outputs] == part).map(|i| all[i]).collect()
                    };
                    let weights = |a: &[f64], b: &[f64], dtype| LoraWeights {
                        a: typed(&engine, a, (inputs, ranks), dtype),
                        b: (0..parts.len())
                            .map(|part| typed(&engine, &blocks(b, part), (rank, parts[part]), dtype))
                            .collect(),
                    };
                    let scaled = |values: Vec<f64>| values.iter().map(|value| value / 4.0).collect::<Vec<_>>();
                    let sum = |a: Vec<f64>, b: Vec<f64>| a.iter().zip(b).map(|(a, b)| a + b).collect::<Vec<_>>();
                    let (low, d_low) =
                        (scaled(times(&x, &a, inputs)), scaled(times(&dy, &flipped(&b, outputs), outputs)));
                    let y = sum(times(&x, &flipped(&w, inputs), inputs), times(&low, &b, ranks));
                    let dx = sum(times(&dy, &w, outputs), times(&d_low, &flipped(&a, ranks), ranks));
                    let (da, db) = (times(&flipped(&x, inputs), &d_low, t), times(&flipped(&low, ranks), &dy, t));

                    let (input, out) =
                        (engine.input(t, inputs, ranks).unwrap(), engine.activations(t, outputs).unwrap());
                    engine.transpose(&input.x, &activation(&engine, &x, (1, t, inputs))).unwrap();
                    let lora = engine.lora(weights(&a, &b, engine.dtype()), 0.25, true).unwrap();
                    let gradient = weights(&vec![0.0; a.len()], &vec![0.0; b.len()], DType::F32);
                    engine.project(&out, &input, &frozen, Some(&lora), None).unwrap();
                    let back = engine.project_backward(
                        &activation(&engine, &dy, (t, outputs)),
                        &input,
                        &frozen,
                        &lora,
                        None,
                        &gradient,
                    );
                    // In bf16 the low-rank activations are rounded, whatever the type of the result.
                    let rounded = engine.precision == Precision::Bf16;
                    for (actual, expected) in [(out, y), (back.unwrap(), dx), (gradient.a, da)]
                        .into_iter()
                        .chain(gradient.b.into_iter().enumerate().map(|(part, b)| (b, blocks(&db, part))))
                    {
                        assert_within(&engine, &actual, &expected, rounded);
                    }
                }
            }
        }
    }
}
