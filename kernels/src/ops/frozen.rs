//! Products with a frozen weight: forward, and the gradient of the input alone.

use crate::{
    Engine, FastPath, Precision, Write,
    cpu::{
        Isa,
        gemm::{self, Left, Packed, Right, Shape, Target},
    },
    engine::Backend,
    host,
    precision::Quantised,
};
use anyhow::{Result, bail};
use candle_core::{DType, Tensor};
use std::sync::atomic::AtomicU64;

/// Columns beside a weight on a GPU, for an adapter's B. They keep its rows aligned to 128 bytes.
pub(super) const SPARE_COLUMNS: usize = 64;

/// A weight of shape [outputs, inputs].
pub struct Frozen {
    pub(super) inputs: usize,
    pub(super) storage: Storage,
    pub(super) fp8: Option<Fp8Weight>,
}

impl Frozen {
    pub(super) fn on_gpu(&self) -> Option<&Tensor> {
        if let Storage::Gpu { weight, .. } = &self.storage { Some(weight) } else { None }
    }
}

pub(super) enum Storage {
    /// `W'`
    Cpu(Packed),
    Gpu {
        weight: Tensor,
        /// The same memory, with the spare columns if there are any.
        wide: Tensor,
        /// Which adapter they hold.
        holds: AtomicU64,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    /// `x W'`
    Forward,
    /// `dy W`
    Backward,
}

impl Direction {
    /// The right operand, from a weight that is packed as `W'`.
    pub(super) fn operand(self, weight: &Packed) -> Right<'_> {
        match self {
            Self::Forward => Right::AsPacked(weight),
            Self::Backward => Right::Transposed(weight),
        }
    }
}

/// A matrix in host memory as a right operand, in bf16 or else in f32.
pub(super) fn pack(matrix: &Tensor, transposed: bool, bf16: bool) -> Result<Packed> {
    let shape = Shape::dense(matrix.dim(0)?, matrix.dim(1)?);
    let shape = if transposed { shape.transposed() } else { shape };
    Ok(match bf16 {
        true => Packed::from_bf16(&host::read(&matrix.to_dtype(DType::BF16)?)?, shape),
        false => Packed::from_f32(&host::read(&matrix.to_dtype(DType::F32)?)?, shape),
    })
}

pub(super) enum Fp8Weight {
    Cpu(Packed),
    Gpu(Quantised),
}

impl Engine {
    /// Takes a weight in host memory. In f32 precision a weight that was not saved as bf16 is not rounded.
    pub fn freeze(&self, weight: &Tensor) -> Result<Frozen> {
        let inputs = weight.dim(1)?;
        let storage = if self.is_gpu() {
            let spare = if self.fast.has(FastPath::FusedLora) { SPARE_COLUMNS } else { 0 };
            let wide = weight.to_dtype(self.dtype())?.to_device(self.device())?.pad_with_zeros(1, 0, spare)?;
            Storage::Gpu { weight: wide.narrow(1, 0, inputs)?, wide, holds: AtomicU64::new(0) }
        } else {
            let bf16 = weight.dtype() == DType::BF16 || self.precision == Precision::Bf16;
            Storage::Cpu(pack(weight, true, bf16)?)
        };
        Ok(Frozen { inputs, storage, fp8: None })
    }

    /// Whether a CPU rounds both operands of a product with a weight to bf16.
    pub(crate) fn rounds(&self, isa: Isa) -> bool {
        self.precision == Precision::Bf16 && isa.has_bf16()
    }

    /// `x W'` into f32, whatever the type of activations.
    pub fn logits(&self, y: &Tensor, x: &Tensor, weight: &Frozen) -> Result<()> {
        let _timer = self.timer("head");
        self.frozen_product(y, x, weight, Direction::Forward, Write::Replace)
    }

    pub fn logits_backward(&self, dy: &Tensor, weight: &Frozen) -> Result<Tensor> {
        let (_timer, dx) = (self.timer("head_backward"), self.activations(dy.dim(0)?, weight.inputs)?);
        self.frozen_product(&dx, dy, weight, Direction::Backward, Write::Replace)?;
        Ok(dx)
    }

    pub(super) fn frozen_product(
        &self,
        y: &Tensor,
        x: &Tensor,
        weight: &Frozen,
        way: Direction,
        write: Write,
    ) -> Result<()> {
        match (&self.backend, &weight.storage, way) {
            (Backend::Cpu(isa), Storage::Cpu(packed), _) => {
                let (values, shape) = (host::read(x)?, Shape::dense(y.dim(0)?, y.dim(1)?));
                let left = Left::new(*isa, &values, x.dim(1)?, self.rounds(*isa));
                host::write(y, |c| {
                    let to = Target { c, shape, alpha: 1.0, add: write == Write::Add };
                    gemm::multiply_packed(*isa, (&left, way.operand(packed)), None, to);
                })
            }
            (Backend::Gpu(_), Storage::Gpu { weight, .. }, Direction::Forward) => {
                self.matmul(x, &weight.t()?, 1.0, write, y)
            }
            (Backend::Gpu(_), Storage::Gpu { weight, .. }, Direction::Backward) => {
                self.matmul(x, weight, 1.0, write, y)
            }
            _ => bail!("the weight was frozen for another device"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::*;

    #[test]
    fn both_directions_match_the_reference() {
        for engine in engines() {
            for (t, inputs, outputs) in [
                (1, 3584, 80),
                (3, 33, 14_336),
                (13, 577, 131),
                (9, 1601, 50),
                (197, 8, 70),
                (20, 4096, 17),
                (790, 96, 64),
            ] {
                let (x, w, dy) = (random(1, t * inputs), random(2, outputs * inputs), random(3, t * outputs));
                let y: Vec<f64> = x.chunks(inputs).flat_map(|x| w.chunks(inputs).map(|w| dot(x, w))).collect();
                let dx: Vec<f64> = (0..t * inputs)
                    .map(|i| (0..outputs).map(|o| dy[i / inputs * outputs + o] * w[o * inputs + i % inputs]).sum())
                    .collect();
                let (x, dy) = (activation(&engine, &x, (t, inputs)), activation(&engine, &dy, (t, outputs)));
                for saved in [DType::BF16, DType::F32] {
                    let w = typed(&Engine::cpu(Precision::F32), &w, (outputs, inputs), saved);
                    let w = engine.freeze(&w).unwrap();
                    let logits = engine.output((t, outputs), DType::F32).unwrap();
                    engine.logits(&logits, &x, &w).unwrap();
                    assert_close(&engine, &logits, &y);
                    assert_close(&engine, &engine.logits_backward(&dy, &w).unwrap(), &dx);
                }
            }
        }
    }

    #[test]
    fn on_a_cpu_a_row_gets_the_same_bits_in_a_batch_of_any_size() {
        let (inputs, outputs) = (1700, 83);
        for engine in engines().into_iter().filter(|engine| !engine.is_gpu()) {
            let weight =
                engine.freeze(&typed(&engine, &random(2, outputs * inputs), (outputs, inputs), DType::BF16)).unwrap();
            let first_row = |rows: usize| {
                let x = Vec::from_iter(random(1, rows * inputs).iter().map(|x| x.exp()));
                let y = engine.output((rows, outputs), DType::F32).unwrap();
                engine.logits(&y, &activation(&engine, &x, (rows, inputs)), &weight).unwrap();
                values(&y)[..outputs].to_vec()
            };
            assert!(
                [6, 7, 12, 13, 16, 17, 40].into_iter().all(|rows| first_row(rows) == first_row(1)),
                "{}",
                engine.describe()
            );
        }
    }
}
