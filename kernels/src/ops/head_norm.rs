//! RMSNorm of the queries and keys in the fused projection, before they are rotated. Values pass unchanged.
//!
//! A run is what one norm spans: a head, or all the heads of the queries, the keys or the values.

use crate::{
    Engine, Heads,
    cpu::{
        each_row,
        math::{inverse_rms, rms_backward},
    },
    engine::Backend,
    gpu::{Arg, Arg::*, Launch, WARP},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

/// A warp takes a run up to this width, and a block of so many threads a wider one.
const WIDEST_FOR_A_WARP: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormSpan {
    Head,
    /// In the projection each query head is followed by its gate, which the norm's output leaves out.
    GatedHead,
    AllHeads,
}

impl NormSpan {
    /// Of a run of queries, and of one of keys.
    pub fn widths(self, heads: Heads) -> [usize; 2] {
        if self == Self::AllHeads { [heads.query_width(), heads.kv_width()] } else { [heads.width; 2] }
    }
}

pub struct HeadNorm {
    /// In f32: the weight of a run of queries, then that of a run of keys.
    pub weight: Tensor,
    pub span: NormSpan,
    pub epsilon: f32,
}

/// As in head_norm.cu.
#[derive(Clone, Copy)]
struct Runs {
    queries: usize,
    query_width: usize,
    /// From one run of queries to the next, in the projection.
    query_pitch: usize,
    keys: usize,
    key_width: usize,
}

struct Run {
    in_projection: usize,
    in_normed: usize,
    width: usize,
    /// `None` for values.
    in_weight: Option<usize>,
}

impl Runs {
    fn new(span: NormSpan, heads: Heads) -> Self {
        let [query_width, key_width] = span.widths(heads);
        let query_pitch = if span == NormSpan::GatedHead { 2 * query_width } else { query_width };
        let queries = heads.query_width() / query_width;
        Self { queries, query_width, query_pitch, keys: heads.kv_width() / key_width, key_width }
    }

    #[inline(always)]
    fn all(self) -> impl Iterator<Item = Run> {
        let of_queries = move |index: usize| Run {
            in_projection: index * self.query_pitch,
            in_normed: index * self.query_width,
            width: self.query_width,
            in_weight: Some(0),
        };
        let of_keys_or_values = move |index: usize| Run {
            in_projection: self.queries * self.query_pitch + index * self.key_width,
            in_normed: self.queries * self.query_width + index * self.key_width,
            width: self.key_width,
            in_weight: (index < self.keys).then_some(self.query_width),
        };
        (0..self.queries).map(of_queries).chain((0..2 * self.keys).map(of_keys_or_values))
    }
}

impl Engine {
    fn launch_norm(
        &self,
        kernel: &'static str,
        tensors: &[Arg<&Tensor>],
        t: usize,
        runs: Runs,
        epsilon: f32,
    ) -> Result<()> {
        let sizes = [runs.queries, runs.query_width, runs.query_pitch, runs.keys, runs.key_width].map(Int);
        let args = [tensors, &sizes, &[Float(epsilon)]].concat();
        let threads = if runs.query_width <= WIDEST_FOR_A_WARP { WARP } else { WIDEST_FOR_A_WARP };
        Launch::new(kernel, [t, runs.queries + 2 * runs.keys, 1], threads, &args).run(self.gpu()?)
    }

    /// `y` is [T, (JG + 2J) D].
    pub fn head_norm(&self, y: &Tensor, projected: &Tensor, norm: &HeadNorm, heads: Heads) -> Result<()> {
        let _timer = self.timer("head_norm");
        let (t, width) = projected.dims2()?;
        let runs = Runs::new(norm.span, heads);
        let Backend::Cpu(isa) = &self.backend else {
            return self.launch_norm("head_norm", &[Out(y), In(projected), In(&norm.weight)], t, runs, norm.epsilon);
        };
        let projected: &[f32] = &host::read(projected)?;
        let weight: &[f32] = &host::read(&norm.weight)?;
        each_row!(isa, y, heads.fused_width(), width, |token, row| for run in runs.all() {
            let y = &mut row[run.in_normed..][..run.width];
            y.copy_from_slice(&projected[token * width + run.in_projection..][..run.width]);
            let Some(start) = run.in_weight else { continue };
            let scale = inverse_rms(y, norm.epsilon);
            for (y, w) in y.iter_mut().zip(&weight[start..]) {
                *y = *y * scale * w;
            }
        });
        Ok(())
    }

    /// Writes the gradient of the projection, but for the columns of any gates.
    pub fn head_norm_backward(
        &self,
        d_projected: &Tensor,
        projected: &Tensor,
        dy: &Tensor,
        norm: &HeadNorm,
        heads: Heads,
    ) -> Result<()> {
        let _timer = self.timer("head_norm");
        let (t, width) = projected.dims2()?;
        let runs = Runs::new(norm.span, heads);
        let Backend::Cpu(isa) = &self.backend else {
            let tensors = [Out(d_projected), In(projected), In(dy), In(&norm.weight)];
            return self.launch_norm("head_norm_backward", &tensors, t, runs, norm.epsilon);
        };
        let projected: &[f32] = &host::read(projected)?;
        let dy: &[f32] = &host::read(dy)?;
        let weight: &[f32] = &host::read(&norm.weight)?;
        each_row!(isa, d_projected, width, 3 * width, |token, row| for run in runs.all() {
            let dx = &mut row[run.in_projection..][..run.width];
            dx.copy_from_slice(&dy[token * heads.fused_width() + run.in_normed..][..run.width]);
            let Some(start) = run.in_weight else { continue };
            for (dx, w) in dx.iter_mut().zip(&weight[start..]) {
                *dx *= w;
            }
            let x = &projected[token * width + run.in_projection..][..run.width];
            rms_backward(dx, x, norm.epsilon);
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{HeadNorm, NormSpan};
    use crate::{Heads, check::*, ops::rope::tests::HEADS};
    use candle_core::DType;

    const EPSILON: f64 = 0.01;
    const TOKENS: usize = 3;

    fn rms(x: &[f64]) -> f64 {
        (dot(x, x) / x.len() as f64 + EPSILON).sqrt()
    }

    #[test]
    fn value_and_gradient_match_the_reference() {
        HEADS.into_iter().for_each(|heads| check(heads, NormSpan::Head));
        for heads in [HEADS[2], Heads::new(2, 2, 256)] {
            check(heads, NormSpan::GatedHead);
            check(heads, NormSpan::AllHeads);
        }
    }

    fn check(heads: Heads, span: NormSpan) {
        let [query_run, key_run] = span.widths(heads);
        let weight = random(3, query_run + key_run);
        let (of_queries, of_keys) = weight.split_at(query_run);
        // Each part of a token's projection: its width, whether it is in the output, and its weight.
        let query = [(query_run, true, Some(of_queries)), (query_run, false, None)];
        let query = &query[..if span == NormSpan::GatedHead { 2 } else { 1 }];
        let mut parts = query.repeat(heads.query_width() / query_run);
        parts.extend([(key_run, true, Some(of_keys))].repeat(heads.kv_width() / key_run));
        parts.push((heads.kv_width(), true, None));
        let width: usize = parts.iter().map(|part| part.0).sum();
        let parts = parts.repeat(TOKENS);

        let x = random(1, TOKENS * width);
        let dy = random(2, TOKENS * heads.fused_width());
        let forward = |mut rest: &[f64]| {
            let mut y = Vec::new();
            for &(width, is_kept, w) in &parts {
                let x = rest.split_off(..width).unwrap();
                y.extend((0..width).filter(|_| is_kept).map(|i| w.map_or(x[i], |w| x[i] * w[i] / rms(x))));
            }
            y
        };
        let mut dx = Vec::new();
        let mut rest = &dy[..];
        for &(width, is_kept, w) in &parts {
            let x = &x[dx.len()..][..width];
            let dy = if is_kept { rest.split_off(..width).unwrap() } else { &vec![0.0; width] };
            let along: f64 = (0..width).map(|i| dy[i] * w.map_or(0.0, |w| w[i]) * x[i]).sum();
            let pull = along / (width as f64 * rms(x).powi(3));
            dx.extend((0..width).map(|i| w.map_or(dy[i], |w| dy[i] * w[i] / rms(x) - x[i] * pull)));
        }
        assert_is_gradient(forward, &x, &dy, &dx);

        for engine in engines() {
            let weight = typed(&engine, &weight, weight.len(), DType::F32);
            let norm = HeadNorm { weight, span, epsilon: EPSILON as f32 };
            let projected = activation(&engine, &x, (TOKENS, width));
            let y = engine.activations(TOKENS, heads.fused_width()).unwrap();
            engine.head_norm(&y, &projected, &norm, heads).unwrap();
            assert_close(&engine, &y, &forward(&x));
            let gradient = projected.zeros_like().unwrap();
            let dy = activation(&engine, &dy, y.shape());
            engine.head_norm_backward(&gradient, &projected, &dy, &norm, heads).unwrap();
            assert_close(&engine, &gradient, &dx);
        }
    }
}
