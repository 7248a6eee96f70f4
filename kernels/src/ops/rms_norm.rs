//! RMSNorm with a frozen f32 weight.

use crate::{
    Engine,
    cpu::{
        each_row,
        math::{dot, inverse_rms},
    },
    engine::Backend,
    gpu::{Arg::*, Launch, WARP, WIDE, stride},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

fn threads(width: usize) -> usize {
    width.next_multiple_of(WARP).min(512)
}

/// The wide kernels give a thread to every eight columns, in one block.
fn wide_threads(width: usize) -> usize {
    (width / WIDE).next_multiple_of(WARP)
}

impl Engine {
    fn norms_wide(&self, width: usize) -> bool {
        self.is_wide(width) && wide_threads(width) <= 1024
    }

    /// Writes `sum = a + b`, and its norm to `y`.
    pub fn add_rms_norm(
        &self,
        sum: &Tensor,
        [a, b]: [&Tensor; 2],
        y: &Tensor,
        weight: &Tensor,
        epsilon: f32,
    ) -> Result<()> {
        let (t, h) = sum.dims2()?;
        if !self.norms_wide(h) {
            self.add(sum, a, b)?;
            return self.rms_norm(y, sum, weight, epsilon);
        }
        let _timer = self.timer("rms_norm");
        let args = [Out(sum), In(a), In(b), Out(y), In(weight), stride(y), Int(h), Float(epsilon)];
        Launch::new("add_rms_norm_wide", [t, 1, 1], wide_threads(h), &args).run_fast(self.gpu()?)
    }

    pub fn rms_norm(&self, y: &Tensor, x: &Tensor, weight: &Tensor, epsilon: f32) -> Result<()> {
        let (_timer, (t, h)) = (self.timer("rms_norm"), x.dims2()?);
        match &self.backend {
            Backend::Cpu(isa) => {
                let (x, weight): (&[f32], &[f32]) = (&host::read(x)?, &host::read(weight)?);
                each_row!(isa, y, h, h, |row, y| {
                    let x = &x[row * h..][..h];
                    let scale = inverse_rms(x, epsilon);
                    for ((y, x), w) in y.iter_mut().zip(x).zip(weight) {
                        *y = x * scale * w;
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(y), In(x), In(weight), stride(y), Int(h), Float(epsilon)];
                if self.norms_wide(h) {
                    Launch::new("rms_norm_wide", [t, 1, 1], wide_threads(h), &args).run_fast(&**gpu)?;
                } else {
                    Launch::new("rms_norm", [t, 1, 1], threads(h), &args).run(&**gpu)?;
                }
            }
        }
        Ok(())
    }

    /// The gradient of `x`, added to `residual`: the gradient that bypassed the norm.
    pub fn rms_norm_backward(
        &self,
        x: &Tensor,
        weight: &Tensor,
        epsilon: f32,
        dy: &Tensor,
        residual: &Tensor,
    ) -> Result<Tensor> {
        let (_timer, (t, h)) = (self.timer("rms_norm"), x.dims2()?);
        let dx = self.output((t, h), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let (x, weight): (&[f32], &[f32]) = (&host::read(x)?, &host::read(weight)?);
                let (dy, residual): (&[f32], &[f32]) = (&host::read(dy)?, &host::read(residual)?);
                each_row!(isa, &dx, h, 3 * h, |row, dx| {
                    let x = &x[row * h..][..h];
                    for ((dx, dy), w) in dx.iter_mut().zip(&dy[row * h..]).zip(weight) {
                        *dx = dy * w;
                    }
                    let scale = inverse_rms(x, epsilon);
                    let pull = dot(dx, x) * scale * scale / h as f32;
                    for ((dx, x), residual) in dx.iter_mut().zip(x).zip(&residual[row * h..]) {
                        *dx = residual + scale * (*dx - pull * x);
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(&dx), In(x), In(weight), In(dy), In(residual), Int(h), Float(epsilon)];
                if self.norms_wide(h) {
                    Launch::new("rms_norm_backward_wide", [t, 1, 1], wide_threads(h), &args).run_fast(&**gpu)?;
                } else {
                    Launch::new("rms_norm_backward", [t, 1, 1], threads(h), &args).run(&**gpu)?;
                }
            }
        }
        Ok(dx)
    }
}

#[cfg(test)]
mod tests {
    use crate::check::*;
    use candle_core::DType;

    #[test]
    fn value_and_gradient_match_the_reference() {
        for engine in engines() {
            for (t, h) in [(2, 3584), (3, 4096), (2, 296), (5, 37), (1, 1)] {
                let (x, w, dy, residual) = (random(1, t * h), random(2, h), random(3, t * h), random(4, t * h));
                let rms = |x: &[f64]| (dot(x, x) / h as f64 + 0.01).sqrt();
                let forward = |x: &[f64]| -> Vec<f64> {
                    let row = |x: &[f64]| {
                        (x.iter().zip(&w).zip(std::iter::repeat(rms(x))))
                            .map(|((x, w), r)| x * w / r)
                            .collect::<Vec<_>>()
                    };
                    x.chunks(h).flat_map(row).collect()
                };
                let mut dx = Vec::new();
                for (x, dy) in x.chunks(h).zip(dy.chunks(h)) {
                    let (along, r) = ((0..h).map(|i| dy[i] * w[i] * x[i]).sum::<f64>(), rms(x));
                    dx.extend((0..h).map(|i| dy[i] * w[i] / r - x[i] * along / (h as f64 * r.powi(3))));
                }
                assert_is_gradient(forward, &x, &dy, &dx);
                let total: Vec<f64> = dx.iter().zip(&residual).map(|(a, b)| a + b).collect();

                let weight = typed(&engine, &w, h, DType::F32);
                let [input, dy, residual] = [&x, &dy, &residual].map(|v| activation(&engine, v, (t, h)));
                let y = product_input(&engine, t, h);
                engine.rms_norm(&y, &input, &weight, 0.01).unwrap();
                assert_close(&engine, &y, &forward(&x));
                let sum = engine.activations(t, h).unwrap();
                let expected_sum: Vec<f64> = x.iter().zip(values(&dy)).map(|(a, b)| a + b).collect();
                engine.add_rms_norm(&sum, [&input, &dy], &y, &weight, 0.01).unwrap();
                assert_close(&engine, &sum, &expected_sum);
                assert_close(&engine, &y, &forward(&expected_sum));
                assert_close(
                    &engine,
                    &engine.rms_norm_backward(&input, &weight, 0.01, &dy, &residual).unwrap(),
                    &total,
                );
            }
        }
    }
}
