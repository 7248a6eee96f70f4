//! RMSNorm of what each head has read, times the SiLU of its gate in the projection.

use super::shape::DeltaNet;
use crate::{
    Engine,
    cpu::{
        each_row,
        math::{inverse_rms, rms_backward, sigmoid},
    },
    engine::Backend,
    gpu::{Arg::*, Launch, stride},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

impl Engine {
    pub(super) fn gated_norm(&self, y: &Tensor, x: &Tensor, projected: &Tensor, net: &DeltaNet) -> Result<()> {
        let _timer = self.timer("gated_norm");
        let heads = net.heads;
        let Backend::Cpu(isa) = &self.backend else {
            let args = heads.after(&[Out(y), In(x), In(projected), In(&net.norm), stride(y), Float(net.epsilon)]);
            return Launch::new("gated_norm", [x.dim(0)?, heads.values, 1], heads.threads(), &args).run(self.gpu()?);
        };
        let d = heads.value_width;
        let x: &[f32] = &host::read(x)?;
        let projected: &[f32] = &host::read(projected)?;
        let weight: &[f32] = &host::read(&net.norm)?;
        each_row!(isa, y, d, 2 * d, |index, y| {
            let x = &x[index * d..][..d];
            let gates = &projected[index / heads.values * heads.projected_width() + heads.channels()..];
            let scale = inverse_rms(x, net.epsilon);
            for (((y, x), w), gate) in y.iter_mut().zip(x).zip(weight).zip(&gates[index % heads.values * d..]) {
                *y = x * scale * w * gate * sigmoid(*gate);
            }
        });
        Ok(())
    }

    /// Writes the gates' columns of `d_projected`, and returns the gradient of `x`.
    pub(super) fn gated_norm_backward(
        &self,
        d_projected: &Tensor,
        x: &Tensor,
        projected: &Tensor,
        net: &DeltaNet,
        dy: &Tensor,
    ) -> Result<Tensor> {
        let _timer = self.timer("gated_norm");
        let heads = net.heads;
        let dx = self.output(x.shape(), self.dtype())?;
        let Backend::Cpu(isa) = &self.backend else {
            let args = [Out(&dx), Out(d_projected), In(x), In(projected), In(dy), In(&net.norm), Float(net.epsilon)];
            let grid = [x.dim(0)?, heads.values, 1];
            Launch::new("gated_norm_backward", grid, heads.threads(), &heads.after(&args)).run(self.gpu()?)?;
            return Ok(dx);
        };
        let d = heads.value_width;
        let width = heads.value_columns();
        let x: &[f32] = &host::read(x)?;
        let projected: &[f32] = &host::read(projected)?;
        let dy: &[f32] = &host::read(dy)?;
        let weight: &[f32] = &host::read(&net.norm)?;
        // Each of a token's heads: its input, its gate, and the gradient of its output.
        let heads_of = |token: usize| {
            let gates = &projected[token * heads.projected_width() + heads.channels()..][..width];
            x[token * width..].chunks(d).zip(gates.chunks(d)).zip(dy[token * width..].chunks(d))
        };
        each_row!(isa, &dx, width, 3 * width, |token, row| {
            for (dx, ((x, gate), dy)) in row.chunks_mut(d).zip(heads_of(token)) {
                for (((dx, dy), w), gate) in dx.iter_mut().zip(dy).zip(weight).zip(gate) {
                    *dx = dy * w * gate * sigmoid(*gate);
                }
                rms_backward(dx, x, net.epsilon);
            }
        });
        each_row!(isa, d_projected, heads.projected_width(), 3 * width, |token, row| {
            for (d_gate, ((x, gate), dy)) in row[heads.channels()..].chunks_mut(d).zip(heads_of(token)) {
                let scale = inverse_rms(x, net.epsilon);
                for ((((d_gate, dy), w), gate), x) in d_gate.iter_mut().zip(dy).zip(weight).zip(gate).zip(x) {
                    let open = sigmoid(*gate);
                    *d_gate = dy * w * x * scale * open * (1.0 + gate * (1.0 - open));
                }
            }
        });
        Ok(dx)
    }
}
