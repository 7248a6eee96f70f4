//! Products with a frozen weight: forward, and the gradient of the input alone.

use crate::{
    Engine, Precision, Write,
    cpu::gemm::{self, Packed, Shape, Target},
    engine::Backend,
    host,
};
use anyhow::{Result, bail};
use candle_core::{DType, Tensor};

/// A weight of shape [outputs, inputs].
pub struct Frozen {
    outputs: usize,
    inputs: usize,
    storage: Storage,
}

enum Storage {
    /// Packed once for each direction.
    Cpu {
        forward: Packed,
        backward: Packed,
    },
    Gpu(Tensor),
}

impl Engine {
    /// Takes a weight in host memory. In f32 precision a weight that was not saved as bf16 is not rounded.
    pub fn freeze(&self, weight: &Tensor) -> Result<Frozen> {
        let (outputs, inputs) = weight.dims2()?;
        let shape = Shape::dense(outputs, inputs);
        let storage = match self.backend {
            Backend::Gpu(_) => Storage::Gpu(weight.to_dtype(self.dtype())?.to_device(self.device())?),
            Backend::Cpu(_) if weight.dtype() == DType::BF16 || self.precision == Precision::Bf16 => {
                let weight = weight.to_dtype(DType::BF16)?;
                let values = host::read(&weight)?;
                let [forward, backward] = [shape.transposed(), shape].map(|shape| Packed::from_bf16(&values, shape));
                Storage::Cpu { forward, backward }
            }
            Backend::Cpu(_) => {
                let weight = weight.to_dtype(DType::F32)?;
                let values = host::read(&weight)?;
                let [forward, backward] = [shape.transposed(), shape].map(|shape| Packed::from_f32(&values, shape));
                Storage::Cpu { forward, backward }
            }
        };
        Ok(Frozen { outputs, inputs, storage })
    }

    /// `x W'`, plus what `first` writes into every element of the result, if given. The sum is rounded once.
    pub fn project(
        &self,
        x: &Tensor,
        weight: &Frozen,
        first: Option<&dyn Fn(&Tensor) -> Result<()>>,
    ) -> Result<Tensor> {
        let y = self.output((x.dim(0)?, weight.outputs), self.dtype())?;
        let write = first.map_or(Ok(Write::Replace), |first| first(&y).map(|()| Write::Add))?;
        self.frozen_product(x, weight, false, write, y)
    }

    /// `x W'` in f32, whatever the type of activations.
    pub fn logits(&self, x: &Tensor, weight: &Frozen) -> Result<Tensor> {
        self.frozen_product(x, weight, false, Write::Replace, self.output((x.dim(0)?, weight.outputs), DType::F32)?)
    }

    /// `dy W`
    pub fn project_backward(&self, dy: &Tensor, weight: &Frozen) -> Result<Tensor> {
        self.frozen_product(dy, weight, true, Write::Replace, self.output((dy.dim(0)?, weight.inputs), self.dtype())?)
    }

    fn frozen_product(&self, x: &Tensor, weight: &Frozen, back: bool, write: Write, y: Tensor) -> Result<Tensor> {
        match (&self.backend, &weight.storage) {
            (Backend::Cpu(isa), Storage::Cpu { forward, backward }) => {
                let ((rows, depth), values) = (x.dims2()?, host::read(x)?);
                let (shape, round) = (Shape::dense(rows, y.dim(1)?), self.precision == Precision::Bf16);
                host::write(&y, |c| {
                    let to = Target { c, shape, alpha: 1.0, add: write == Write::Add };
                    let packed = if back { backward } else { forward };
                    gemm::multiply_packed(*isa, (&values, Shape::dense(rows, depth)), packed, round, to);
                })?;
            }
            (Backend::Gpu(_), Storage::Gpu(w)) => {
                self.matmul(x, &if back { w.clone() } else { w.t()? }, 1.0, write, &y)?
            }
            _ => bail!("the weight was frozen for another device"),
        }
        Ok(y)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::*;

    #[test]
    fn both_directions_match_the_reference() {
        for engine in engines() {
            for (t, inputs, outputs) in [(1, 3584, 80), (3, 33, 14_336), (13, 577, 131), (197, 8, 70)] {
                let (x, w, dy) = (random(1, t * inputs), random(2, outputs * inputs), random(3, t * outputs));
                let y: Vec<f64> = x.chunks(inputs).flat_map(|x| w.chunks(inputs).map(|w| dot(x, w))).collect();
                let dx: Vec<f64> = (0..t * inputs)
                    .map(|i| (0..outputs).map(|o| dy[i / inputs * outputs + o] * w[o * inputs + i % inputs]).sum())
                    .collect();
                let with_first: Vec<f64> = y.iter().zip(&dy).map(|(y, r)| y + r).collect();
                let (x, dy) = (activation(&engine, &x, (t, inputs)), activation(&engine, &dy, (t, outputs)));
                for saved in [DType::BF16, DType::F32] {
                    let w = typed(&Engine::cpu(Precision::F32), &w, (outputs, inputs), saved);
                    let w = engine.freeze(&w).unwrap();
                    assert_close(&engine, &engine.logits(&x, &w).unwrap(), &y);
                    assert_close(
                        &engine,
                        &engine.project(&x, &w, Some(&|y| Ok(y.slice_set(&dy, 0, 0)?))).unwrap(),
                        &with_first,
                    );
                    assert_close(&engine, &engine.project_backward(&dy, &w).unwrap(), &dx);
                }
            }
        }
    }
}
