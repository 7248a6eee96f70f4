//! A frozen product in FP8 (e4m3), for sampling. Each row of the weight and of the input has a scale of its own,
//! so an answer does not depend on the others in its batch.

use super::frozen::{Fp8Weight, pack};
use crate::{
    Engine, FastPath, Frozen, Write,
    cpu::gemm::{self, Left, Right, Shape, Target},
    engine::Backend,
    gpu::{Arg::*, Fp8Call, Launch, stride},
    host,
    precision::{FP8_MULTIPLE, LARGEST, Quantised, from_e4m3, to_e4m3},
};
use anyhow::{Result, bail};
use candle_core::{DType, Tensor};

/// What FP8 leaves of each row, as f32.
fn rounded(matrix: &[f32], width: usize) -> Vec<f32> {
    let round_row = |row: &[f32]| {
        let largest = row.iter().fold(1e-12, |top: f32, x| top.max(x.abs()));
        Vec::from_iter(row.iter().map(|x| from_e4m3(to_e4m3(x * (LARGEST / largest))) * (largest / LARGEST)))
    };
    matrix.chunks(width).flat_map(round_row).collect()
}

impl Engine {
    pub(super) fn quantised(&self, rows: usize, width: usize) -> Result<Quantised> {
        Ok(Quantised { bytes: self.output((rows, width), DType::U8)?, scales: self.output(rows, DType::F32)? })
    }

    fn quantise(&self, to: &Quantised, x: &Tensor) -> Result<()> {
        let (rows, width) = x.dims2()?;
        let args = [Out(&to.bytes), Out(&to.scales), In(x), stride(x), Int(width)];
        Launch::new("quantise_rows", [rows, 1, 1], 512, &args).run_fast(self.gpu()?)
    }

    /// Like `freeze`, with a second copy in FP8 if that is switched on and the sizes allow it.
    pub fn freeze_for_sampling(&self, weight: &Tensor) -> Result<Frozen> {
        let mut frozen = self.freeze(weight)?;
        let (outputs, inputs) = weight.dims2()?;
        if !self.fast.has(FastPath::Fp8) || [outputs, inputs].iter().any(|size| !size.is_multiple_of(FP8_MULTIPLE)) {
            return Ok(frozen);
        }
        frozen.fp8 = Some(match frozen.on_gpu() {
            Some(weight) => {
                let quantised = self.quantised(outputs, inputs)?;
                self.quantise(&quantised, weight)?;
                Fp8Weight::Gpu(quantised)
            }
            None => {
                let values = rounded(&host::read(&weight.to_dtype(DType::F32)?)?, inputs);
                Fp8Weight::Cpu(pack(&self.upload(&values, (outputs, inputs))?, true, false)?)
            }
        });
        Ok(frozen)
    }

    /// `x W'`. `scratch` has the shape of `x`.
    pub(super) fn fp8_product(
        &self,
        y: &Tensor,
        x: &Tensor,
        scratch: &Quantised,
        weight: &Fp8Weight,
        write: Write,
    ) -> Result<()> {
        let adds = write == Write::Add;
        match (&self.backend, weight) {
            (Backend::Cpu(isa), Fp8Weight::Cpu(packed)) => {
                let values = rounded(&host::read(x)?, x.dim(1)?);
                let left = Left::new(*isa, &values, x.dim(1)?, false);
                let shape = Shape::dense(y.dim(0)?, y.dim(1)?);
                host::write(y, |c| {
                    gemm::multiply_packed(
                        *isa,
                        (&left, Right::AsPacked(packed)),
                        None,
                        Target { c, shape, alpha: 1.0, add: adds },
                    )
                })
            }
            (Backend::Gpu(gpu), Fp8Weight::Gpu(weight)) => {
                self.quantise(scratch, x)?;
                gpu.fp8_gemm(&Fp8Call { y: y.clone(), x: scratch.clone(), weight: weight.clone(), adds })
            }
            _ => bail!("the weight was frozen for another device"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FastPaths, Precision, check::*};
    use candle_core::Device;

    /// By a search through all that e4m3 holds. A tie goes to the even byte.
    fn nearest(x: f32) -> f32 {
        let size = |byte: u32| match byte >> 3 {
            0 => f64::from(byte) / 512.0,
            exponent => f64::from(8 + byte % 8) * 2f64.powi(exponent as i32 - 10),
        };
        let miss = |byte: &u32| ((size(*byte) - f64::from(x.abs())).abs(), byte % 2);
        (size((0..127).min_by(|a, b| miss(a).partial_cmp(&miss(b)).unwrap()).unwrap()) as f32).copysign(x)
    }

    #[test]
    fn every_bf16_rounds_to_its_nearest_e4m3_on_the_host_and_in_the_kernel() {
        let all = (0..=u16::MAX).map(|bits| half::bf16::from_bits(bits).to_f32());
        let mut inputs: Vec<f32> = all.filter(|x| (1e-4..=LARGEST).contains(&x.abs())).collect();
        inputs.resize(inputs.len().next_multiple_of(8), 0.0);
        let expected: Vec<f32> = inputs.iter().copied().map(nearest).collect();
        assert_eq!(rounded(&inputs, inputs.len()), expected);
        for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
            let x = engine.upload(&inputs, (1, inputs.len())).unwrap().to_dtype(DType::BF16).unwrap();
            let quantised = engine.quantised(1, inputs.len()).unwrap();
            engine.quantise(&quantised, &x).unwrap();
            let bytes = quantised.bytes.to_vec2::<u8>().unwrap().remove(0);
            assert_eq!(
                (bytes.into_iter().map(from_e4m3).collect::<Vec<_>>(), values(&quantised.scales)),
                (expected.clone(), vec![1.0])
            );
        }
    }

    #[test]
    fn the_product_is_that_of_the_rounded_operands() {
        let (t, inputs, outputs) = (16, 4112, 48);
        let by_row = |seed, count| -> Vec<f32> {
            random(seed, count)
                .iter()
                .enumerate()
                .map(|(i, x)| *x as f32 * 2f32.powi((i / inputs % 5) as i32))
                .collect()
        };
        let (x, w) = (by_row(1, t * inputs), by_row(2, outputs * inputs));
        let [left, right] = [&x, &w].map(|matrix| Vec::from_iter(rounded(matrix, inputs).into_iter().map(f64::from)));
        let y: Vec<f64> = left.chunks(inputs).flat_map(|x| right.chunks(inputs).map(|w| dot(x, w))).collect();
        let gpus = Engine::all_for_cuda_kernels(Precision::Bf16).unwrap();
        for engine in gpus.into_iter().filter(Engine::has_fp8).chain([Engine::cpu(Precision::F32)]) {
            let engine = engine.with_fast_paths(FastPaths::default().with(FastPath::Fp8));
            let weight =
                engine.freeze_for_sampling(&Tensor::from_slice(&w, (outputs, inputs), &Device::Cpu).unwrap()).unwrap();
            let input = engine.input_for_sampling(t, inputs, 0).unwrap();
            engine
                .transpose(&input.x, &engine.upload(&x, (1, t, inputs)).unwrap().to_dtype(engine.dtype()).unwrap())
                .unwrap();
            let out = engine.activations(t, outputs).unwrap();
            engine.project(&out, &input, &weight, None, None).unwrap();
            assert_close(&engine, &out, &y);
        }
    }
}
