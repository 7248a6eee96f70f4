//! `silu(gate) * up`, from rows that hold the gates and then the values.

use crate::{
    Engine,
    cpu::{each_row, math::exp},
    engine::Backend,
    gpu::{Arg::*, Launch, stride},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

impl Engine {
    /// [T, 2F] to [T, F]
    pub fn swiglu(&self, y: &Tensor, gate_up: &Tensor) -> Result<()> {
        let (_timer, (t, f)) = (self.timer("swiglu"), y.dims2()?);
        match &self.backend {
            Backend::Cpu(isa) => {
                let gate_up: &[f32] = &host::read(gate_up)?;
                each_row!(isa, y, f, 2 * f, |row, y| {
                    let (gate, up) = gate_up[2 * row * f..].split_at(f);
                    for ((y, gate), up) in y.iter_mut().zip(gate).zip(up) {
                        *y = gate / (1.0 + exp(-gate)) * up;
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(y), In(gate_up), stride(y), Int(f)];
                if self.is_wide(f) {
                    Launch::wide("swiglu_wide", t, f, &args).run_fast(&**gpu)?;
                } else {
                    Launch::rows("swiglu", t, f, &args).run(&**gpu)?;
                }
            }
        }
        Ok(())
    }

    pub fn swiglu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (_timer, (t, f)) = (self.timer("swiglu"), dy.dims2()?);
        let dx = self.output((t, 2 * f), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let (gate_up, dy): (&[f32], &[f32]) = (&host::read(gate_up)?, &host::read(dy)?);
                each_row!(isa, &dx, 2 * f, 3 * f, |row, dx| {
                    let (gate, up) = gate_up[2 * row * f..].split_at(f);
                    let (d_gate, d_up) = dx.split_at_mut(f);
                    let inputs = gate.iter().zip(up).zip(&dy[row * f..]);
                    for ((d_gate, d_up), ((gate, up), dy)) in d_gate.iter_mut().zip(d_up).zip(inputs) {
                        let sigmoid = 1.0 / (1.0 + exp(-gate));
                        *d_gate = dy * up * sigmoid * (1.0 + gate * (1.0 - sigmoid));
                        *d_up = dy * gate * sigmoid;
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(&dx), In(gate_up), In(dy), Int(f)];
                if self.is_wide(f) {
                    Launch::wide("swiglu_backward_wide", t, f, &args).run_fast(&**gpu)?;
                } else {
                    Launch::rows("swiglu_backward", t, f, &args).run(&**gpu)?;
                }
            }
        }
        Ok(dx)
    }
}

#[cfg(test)]
mod tests {
    use crate::check::*;

    #[test]
    fn value_and_gradient_match_the_reference() {
        let silu = |x: f64| x / (1.0 + (-x).exp());
        for engine in engines() {
            for (t, f, range) in [(2, 18_944, 4.0), (2, 14_336, 4.0), (3, 40, 128.0), (3, 37, 128.0)] {
                let x: Vec<f64> = random(1, 2 * t * f).iter().map(|x| x * range).collect();
                let dy = random(2, t * f);
                let forward = |x: &[f64]| -> Vec<f64> {
                    x.chunks(2 * f).flat_map(|row| (0..f).map(move |i| silu(row[i]) * row[f + i])).collect()
                };
                let mut dx = Vec::new();
                for (x, dy) in x.chunks(2 * f).zip(dy.chunks(f)) {
                    dx.extend((0..f).map(|i| dy[i] * x[f + i] * (silu(x[i] + 1e-6) - silu(x[i] - 1e-6)) / 2e-6));
                    dx.extend((0..f).map(|i| dy[i] * silu(x[i])));
                }
                assert_is_gradient(forward, &x, &dy, &dx);
                let (input, dy) = (activation(&engine, &x, (t, 2 * f)), activation(&engine, &dy, (t, f)));
                let y = product_input(&engine, t, f);
                engine.swiglu(&y, &input).unwrap();
                assert_close(&engine, &y, &forward(&x));
                assert_close(&engine, &engine.swiglu_backward(&input, &dy).unwrap(), &dx);
            }
        }
    }
}
