//! RMSNorm of each query head and key head in the fused projection, before it is rotated. Values pass unchanged.

use crate::{
    Engine, Heads,
    cpu::{each_row, math::dot},
    engine::Backend,
    gpu::{Arg::*, Launch, WARP},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

/// The weight of each head that is normalised, in the order of the fused projection.
fn head_weights(weight: &[f32], heads: Heads) -> impl Iterator<Item = &[f32]> {
    let (of_queries, of_keys) = weight.split_at(heads.width);
    std::iter::repeat_n(of_queries, heads.kv * heads.group).chain(std::iter::repeat_n(of_keys, heads.kv))
}

impl Engine {
    /// `y` and `qkv` are [T, (JG + 2J) D]. `weight` is [2, D] in f32: the queries', then the keys'.
    pub fn head_norm(&self, y: &Tensor, qkv: &Tensor, weight: &Tensor, heads: Heads, epsilon: f32) -> Result<()> {
        let _timer = self.timer("head_norm");
        let (t, fused) = qkv.dims2()?;
        let Heads { kv: j, group: g, width: d } = heads;
        match &self.backend {
            Backend::Cpu(isa) => {
                let qkv: &[f32] = &host::read(qkv)?;
                let weight: &[f32] = &host::read(weight)?;
                each_row!(isa, y, fused, fused, |token, row| {
                    row.copy_from_slice(&qkv[token * fused..][..fused]);
                    for (head, weight) in row.chunks_mut(d).zip(head_weights(weight, heads)) {
                        let scale = 1.0 / (dot(head, head) / d as f32 + epsilon).sqrt();
                        for (x, w) in head.iter_mut().zip(weight) {
                            *x = *x * scale * w;
                        }
                    }
                });
                Ok(())
            }
            Backend::Gpu(gpu) => {
                let args = [Out(y), In(qkv), In(weight), Int(j * g), Int(j), Int(d), Float(epsilon)];
                Launch::new("head_norm", [t, j * (g + 2), 1], WARP, &args).run(&**gpu)
            }
        }
    }

    /// Turns `gradient` from that of the norm's output into that of `qkv`.
    pub fn head_norm_backward(
        &self,
        gradient: &Tensor,
        qkv: &Tensor,
        weight: &Tensor,
        heads: Heads,
        epsilon: f32,
    ) -> Result<()> {
        let _timer = self.timer("head_norm");
        let (t, fused) = qkv.dims2()?;
        let Heads { kv: j, group: g, width: d } = heads;
        match &self.backend {
            Backend::Cpu(isa) => {
                let qkv: &[f32] = &host::read(qkv)?;
                let weight: &[f32] = &host::read(weight)?;
                each_row!(isa, gradient, fused, 3 * fused, |token, row| {
                    let inputs = qkv[token * fused..].chunks(d).zip(head_weights(weight, heads));
                    for (dx, (x, weight)) in row.chunks_mut(d).zip(inputs) {
                        for (dx, w) in dx.iter_mut().zip(weight) {
                            *dx *= w;
                        }
                        let scale = 1.0 / (dot(x, x) / d as f32 + epsilon).sqrt();
                        let pull = dot(dx, x) * scale * scale / d as f32;
                        for (dx, x) in dx.iter_mut().zip(x) {
                            *dx = scale * (*dx - pull * x);
                        }
                    }
                });
                Ok(())
            }
            Backend::Gpu(gpu) => {
                let args = [Out(gradient), In(qkv), In(weight), Int(j * g), Int(j), Int(d), Float(epsilon)];
                Launch::new("head_norm_backward", [t, j * (g + 1), 1], WARP, &args).run(&**gpu)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Heads, check::*, ops::rope::tests::HEADS};
    use candle_core::DType;

    const EPSILON: f64 = 0.01;
    const TOKENS: usize = 3;

    fn rms(x: &[f64]) -> f64 {
        (dot(x, x) / x.len() as f64 + EPSILON).sqrt()
    }

    #[test]
    fn value_and_gradient_match_the_reference() {
        for heads @ Heads { kv: j, group: g, width: d } in HEADS {
            let shape = (TOKENS, heads.fused_width());
            let [x, dy] = [1, 2].map(|seed| random(seed, shape.0 * shape.1));
            let weight = random(3, 2 * d);
            let weight_of = |head: usize| match head % (j * (g + 2)) {
                query if query < j * g => Some(&weight[..d]),
                key if key < j * (g + 1) => Some(&weight[d..]),
                _ => None,
            };
            let forward = |x: &[f64]| -> Vec<f64> {
                let element = |i: usize| weight_of(i / d).map_or(x[i], |w| x[i] * w[i % d] / rms(&x[i / d * d..][..d]));
                (0..x.len()).map(element).collect()
            };
            let mut dx = Vec::new();
            for (head, (x, dy)) in x.chunks(d).zip(dy.chunks(d)).enumerate() {
                let Some(w) = weight_of(head) else {
                    dx.extend(dy);
                    continue;
                };
                let along: f64 = (0..d).map(|i| dy[i] * w[i] * x[i]).sum();
                dx.extend((0..d).map(|i| dy[i] * w[i] / rms(x) - x[i] * along / (d as f64 * rms(x).powi(3))));
            }
            assert_is_gradient(forward, &x, &dy, &dx);

            for engine in engines() {
                let weight = typed(&engine, &weight, (2, d), DType::F32);
                let [qkv, gradient] = [&x, &dy].map(|values| activation(&engine, values, shape));
                let y = engine.activations(shape.0, shape.1).unwrap();
                engine.head_norm(&y, &qkv, &weight, heads, EPSILON as f32).unwrap();
                assert_close(&engine, &y, &forward(&x));
                engine.head_norm_backward(&gradient, &qkv, &weight, heads, EPSILON as f32).unwrap();
                assert_close(&engine, &gradient, &dx);
            }
        }
    }
}
