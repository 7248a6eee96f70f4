//! Attention's output times the sigmoid of a gate. In the fused projection each query head is followed by its gate.

use crate::{
    Engine, Heads,
    cpu::{each_row, math::sigmoid},
    engine::Backend,
    gpu::{Arg::*, Launch, stride},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

/// Each head's gate, in a row of the projection.
#[inline(always)]
fn gates(row: &[f32], d: usize) -> impl Iterator<Item = &[f32]> {
    row.chunks(d).skip(1).step_by(2)
}

#[inline(always)]
fn open(y: &mut [f32], x: &[f32], projected: &[f32], d: usize) {
    for ((y, x), gate) in y.chunks_mut(d).zip(x.chunks(d)).zip(gates(projected, d)) {
        for ((y, x), gate) in y.iter_mut().zip(x).zip(gate) {
            *y = x * sigmoid(*gate);
        }
    }
}

impl Engine {
    /// `y` and `x` are [T, J G D].
    pub fn attention_gate(&self, y: &Tensor, x: &Tensor, projected: &Tensor, heads: Heads) -> Result<()> {
        let _timer = self.timer("attention_gate");
        let (t, fused) = projected.dims2()?;
        let width = heads.query_width();
        let Backend::Cpu(isa) = &self.backend else {
            let args = [Out(y), In(x), In(projected), stride(y), Int(fused), Int(width), Int(heads.width)];
            return Launch::rows("attention_gate", t, width, &args).run(self.gpu()?);
        };
        let x: &[f32] = &host::read(x)?;
        let projected: &[f32] = &host::read(projected)?;
        each_row!(isa, y, width, 2 * width, |token, y| {
            open(y, &x[token * width..], &projected[token * fused..], heads.width);
        });
        Ok(())
    }

    /// Writes the gates' columns of `d_projected`, and returns the gradient of `x`.
    pub fn attention_gate_backward(
        &self,
        d_projected: &Tensor,
        x: &Tensor,
        projected: &Tensor,
        dy: &Tensor,
        heads: Heads,
    ) -> Result<Tensor> {
        let dx = self.activations(x.dim(0)?, heads.query_width())?;
        self.attention_gate(&dx, dy, projected, heads)?;

        let _timer = self.timer("attention_gate");
        let (t, fused) = projected.dims2()?;
        let width = heads.query_width();
        let d = heads.width;
        let Backend::Cpu(isa) = &self.backend else {
            let args = [Out(d_projected), In(x), In(projected), In(dy), Int(fused), Int(width), Int(d)];
            Launch::rows("attention_gate_backward", t, width, &args).run(self.gpu()?)?;
            return Ok(dx);
        };
        let x: &[f32] = &host::read(x)?;
        let projected: &[f32] = &host::read(projected)?;
        let dy: &[f32] = &host::read(dy)?;
        each_row!(isa, d_projected, fused, 3 * width, |token, row| {
            let d_gates = row[..2 * width].chunks_mut(d).skip(1).step_by(2);
            for (head, (d_gate, gate)) in d_gates.zip(gates(&projected[token * fused..], d)).enumerate() {
                let start = token * width + head * d;
                for (((d_gate, gate), x), dy) in d_gate.iter_mut().zip(gate).zip(&x[start..]).zip(&dy[start..]) {
                    let open = sigmoid(*gate);
                    *d_gate = dy * x * open * (1.0 - open);
                }
            }
        });
        Ok(dx)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Heads, check::*};

    #[test]
    fn value_and_gradients_match_the_reference() {
        let t = 3;
        for heads in [Heads::new(1, 11, 24), Heads::new(2, 3, 256)] {
            let width = heads.query_width();
            let fused = width + heads.fused_width();
            let [x, dy] = [1, 2].map(|seed| random(seed, t * width));
            let projected: Vec<f64> = random(3, t * fused).iter().map(|value| 4.0 * value).collect();
            let place = |i: usize| i / width * fused + i % width + (i % width / heads.width + 1) * heads.width;
            let gated = |x: &[f64], projected: &[f64]| -> Vec<f64> {
                (0..x.len()).map(|i| x[i] / (1.0 + (-projected[place(i)]).exp())).collect()
            };
            let y = gated(&x, &projected);
            let dx = gated(&dy, &projected);
            let mut d_projected = vec![0.0; t * fused];
            (0..x.len()).for_each(|i| d_projected[place(i)] = dy[i] * y[i] / (1.0 + projected[place(i)].exp()));
            assert_is_gradient(|x| gated(x, &projected), &x, &dy, &dx);
            assert_is_gradient(|projected| gated(&x, projected), &projected, &dy, &d_projected);

            for engine in engines() {
                let [x, dy] = [&x, &dy].map(|values| activation(&engine, values, (t, width)));
                let projected = activation(&engine, &projected, (t, fused));
                let out = product_input(&engine, t, width);
                engine.attention_gate(&out, &x, &projected, heads).unwrap();
                assert_close(&engine, &out, &y);
                let gradient = projected.zeros_like().unwrap();
                let back = engine.attention_gate_backward(&gradient, &x, &projected, &dy, heads).unwrap();
                assert_close(&engine, &back, &dx);
                assert_close(&engine, &gradient, &d_projected);
            }
        }
    }
}
