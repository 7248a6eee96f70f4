//! `activation(gate) * up`, from rows that hold the gates and then the values.

use crate::{
    Engine,
    cpu::{
        each_row,
        math::{exp, sigmoid},
    },
    engine::Backend,
    gpu::{Arg::*, Launch, stride},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

/// `x sigmoid(linear x + cubic x^3)`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activation {
    linear: f32,
    cubic: f32,
}

impl Activation {
    pub const SILU: Self = Self { linear: 1.0, cubic: 0.0 };
    /// GELU as tanh approximates it, since (1 + tanh u) / 2 is sigmoid(2u). The first factor is 2 sqrt(2 / pi).
    pub const GELU_TANH: Self = Self { linear: 1.595_769, cubic: 1.595_769 * 0.044_715 };

    #[inline(always)]
    fn logit(self, x: f32) -> f32 {
        x * (self.linear + self.cubic * x * x)
    }

    /// `x` times the slope of the logit.
    #[inline(always)]
    fn steepness(self, x: f32) -> f32 {
        x * (self.linear + 3.0 * self.cubic * x * x)
    }
}

impl Engine {
    /// [T, 2F] to [T, F]
    pub fn glu(&self, y: &Tensor, gate_up: &Tensor, activation: Activation) -> Result<()> {
        let _timer = self.timer("glu");
        let (t, f) = y.dims2()?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let gate_up: &[f32] = &host::read(gate_up)?;
                each_row!(isa, y, f, 2 * f, |row, y| {
                    let (gate, up) = gate_up[2 * row * f..].split_at(f);
                    for ((y, gate), up) in y.iter_mut().zip(gate).zip(up) {
                        *y = gate / (1.0 + exp(-activation.logit(*gate))) * up;
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(y), In(gate_up), stride(y), Int(f), Float(activation.linear), Float(activation.cubic)];
                if self.is_wide(f) {
                    Launch::wide("glu_wide", t, f, &args).run_fast(&**gpu)?;
                } else {
                    Launch::rows("glu", t, f, &args).run(&**gpu)?;
                }
            }
        }
        Ok(())
    }

    pub fn glu_backward(&self, gate_up: &Tensor, dy: &Tensor, activation: Activation) -> Result<Tensor> {
        let _timer = self.timer("glu");
        let (t, f) = dy.dims2()?;
        let dx = self.output((t, 2 * f), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let (gate_up, dy): (&[f32], &[f32]) = (&host::read(gate_up)?, &host::read(dy)?);
                each_row!(isa, &dx, 2 * f, 3 * f, |row, dx| {
                    let (gate, up) = gate_up[2 * row * f..].split_at(f);
                    let (d_gate, d_up) = dx.split_at_mut(f);
                    let inputs = gate.iter().zip(up).zip(&dy[row * f..]);
                    for ((d_gate, d_up), ((gate, up), dy)) in d_gate.iter_mut().zip(d_up).zip(inputs) {
                        let open = sigmoid(activation.logit(*gate));
                        *d_gate = dy * up * open * (1.0 + activation.steepness(*gate) * (1.0 - open));
                        *d_up = dy * gate * open;
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(&dx), In(gate_up), In(dy), Int(f), Float(activation.linear), Float(activation.cubic)];
                if self.is_wide(f) {
                    Launch::wide("glu_backward_wide", t, f, &args).run_fast(&**gpu)?;
                } else {
                    Launch::rows("glu_backward", t, f, &args).run(&**gpu)?;
                }
            }
        }
        Ok(dx)
    }
}

#[cfg(test)]
mod tests {
    use super::Activation;
    use crate::check::*;
    use std::f64::consts::FRAC_2_PI;

    #[test]
    fn value_and_gradient_match_the_reference() {
        check(Activation::SILU, |x| x / (1.0 + (-x).exp()));
        check(Activation::GELU_TANH, |x| x / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh()));
    }

    fn check(kind: Activation, exact: fn(f64) -> f64) {
        for engine in engines() {
            for (t, f, range) in [(2, 18_944, 4.0), (2, 14_336, 4.0), (3, 40, 128.0), (3, 37, 128.0)] {
                let x: Vec<f64> = random(1, 2 * t * f).iter().map(|x| x * range).collect();
                let dy = random(2, t * f);
                let forward = |x: &[f64]| -> Vec<f64> {
                    x.chunks(2 * f).flat_map(|row| (0..f).map(move |i| exact(row[i]) * row[f + i])).collect()
                };
                let mut dx = Vec::new();
                for (x, dy) in x.chunks(2 * f).zip(dy.chunks(f)) {
                    dx.extend((0..f).map(|i| dy[i] * x[f + i] * (exact(x[i] + 1e-6) - exact(x[i] - 1e-6)) / 2e-6));
                    dx.extend((0..f).map(|i| dy[i] * exact(x[i])));
                }
                assert_is_gradient(forward, &x, &dy, &dx);
                let (input, dy) = (activation(&engine, &x, (t, 2 * f)), activation(&engine, &dy, (t, f)));
                let y = product_input(&engine, t, f);
                engine.glu(&y, &input, kind).unwrap();
                assert_close(&engine, &y, &forward(&x));
                assert_close(&engine, &engine.glu_backward(&input, &dy, kind).unwrap(), &dx);
            }
        }
    }
}
