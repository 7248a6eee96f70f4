//! For each fast path, a little work at ragged sizes that goes through all its kernels.

use super::Widths;
use crate::{
    Attended, Cache, DeltaHeads, DeltaNet, Engine, FP8_MULTIPLE, FastPath, Frequencies, Graph, Heads, KeyValues,
    LoraWeights, PAGE, Row, Span, Store, mix,
};
use anyhow::{Result, ensure};
use candle_core::{Device, Shape, Tensor};
use std::cell::Cell;

const RANK: usize = 8;
const EPSILON: f32 = 1e-5;
/// Short enough for the trials' tokens to outrun it.
const WINDOW: usize = 40;

pub(super) type Results = Vec<(&'static str, Tensor)>;

struct Trial<'a> {
    engine: &'a Engine,
    widths: Widths,
    draws: Cell<u64>,
}

pub(super) fn run(engine: &Engine, path: FastPath, widths: Widths) -> Result<Results> {
    let trial = Trial { engine, widths, draws: Cell::new(0) };
    match path {
        FastPath::Graphs => trial.graph(),
        FastPath::FusedLora | FastPath::Fp8 => trial.product(),
        FastPath::FlashAttention => trial.with_and_without_window(Trial::attention),
        FastPath::MmaDecode => trial.with_and_without_window(Trial::decode_attention),
        FastPath::WideKernels => Ok([trial.norms()?, trial.glu()?, trial.rope()?].concat()),
    }
}

/// Nothing for a model that has none.
pub(super) fn run_delta_net(engine: &Engine, widths: Widths) -> Result<Results> {
    let trial = Trial { engine, widths, draws: Cell::new(0) };
    widths.delta_heads.map_or(Ok(Vec::new()), |heads| trial.delta_net(heads))
}

impl Trial<'_> {
    fn with_and_without_window(&self, run: fn(&Self, Heads) -> Result<Results>) -> Result<Results> {
        let heads = self.widths.heads;
        let mut results = run(self, heads.with_window(None))?;
        if heads.window.is_some() {
            results.extend(run(self, heads.with_window(Some(WINDOW)))?);
        }
        Ok(results)
    }

    /// From -2 to 2, and the same for the path and its twin.
    fn on_host(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let key = mix(self.draws.replace(self.draws.get() + 1));
        let shape = shape.into();
        let values = (0..shape.elem_count() as u64).map(|i| (mix(key ^ i) % 256) as f32 / 64.0 - 2.0);
        Ok(Tensor::from_vec(values.collect(), shape, &Device::Cpu)?)
    }

    /// Its rows differ in size, so that a wrong scale shows.
    fn uneven(&self, rows: usize, columns: usize) -> Result<Tensor> {
        let sizes = (0..rows).map(|row| 0.5f32.powi((row % 5) as i32)).collect();
        Ok(self.on_host((rows, columns))?.broadcast_mul(&Tensor::from_vec(sizes, (rows, 1), &Device::Cpu)?)?)
    }

    fn floats(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        Ok(self.on_host(shape)?.to_device(self.engine.device())?)
    }

    fn random(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        Ok(self.floats(shape)?.to_dtype(self.engine.dtype())?)
    }

    /// So that what a kernel fails to write shows.
    fn spoilt(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        Ok(self.engine.upload(&vec![f32::NAN; shape.elem_count()], shape)?.to_dtype(self.engine.dtype())?)
    }

    /// Some columns of a wider matrix, as a product's input is.
    fn columns(&self, rows: usize, width: usize) -> Result<Tensor> {
        Ok(self.spoilt((rows, width + 64))?.narrow(1, 0, width)?)
    }

    fn key_values(&self, slots: usize) -> Result<KeyValues> {
        let Heads { kv, width, .. } = self.widths.heads;
        Ok(KeyValues { keys: self.random((kv, slots, width))?, values: self.random((kv, slots, width))? })
    }

    /// It also waits for the graph, which must not be dropped while it runs.
    fn check_captured(&self, graph: &Graph) -> Result<()> {
        ensure!(graph.is_captured() || !self.engine.fast.has(FastPath::Graphs), "no graph was captured");
        Ok(self.engine.device().synchronize()?)
    }

    fn graph(&self) -> Result<Results> {
        let shape = (3, self.widths.hidden);
        let (a, b, step) = (self.random(shape)?, self.spoilt(shape)?, self.random(shape)?);
        let mut graph = Graph::default();
        for _ in 0..3 {
            self.engine
                .replay(&mut graph, &|| self.engine.add(&b, &a, &step).and_then(|()| self.engine.add(&a, &b, &step)))?;
        }
        self.check_captured(&graph)?;
        Ok(vec![("sum", a)])
    }

    fn product(&self) -> Result<Results> {
        let engine = self.engine;
        let (rows, inputs, outputs) = (FP8_MULTIPLE, self.widths.hidden, 256);
        let weight = engine.freeze_for_sampling(&self.uneven(outputs, inputs)?)?;
        let b = vec![self.random((RANK, outputs / 2))?, self.random((RANK, outputs / 2))?];
        let lora = engine.lora(LoraWeights { a: self.random((inputs, 2 * RANK))?, b }, 0.125, false)?;
        let input = engine.input_for_sampling(rows, inputs, 2 * RANK)?;
        let x = self.uneven(rows, inputs)?.to_device(engine.device())?.to_dtype(engine.dtype())?;
        engine.copy(&input.x, &x)?;
        let (with, without) = (self.spoilt((rows, outputs))?, self.spoilt((rows, outputs))?);
        let both = || {
            engine.project(&with, &input, &weight, Some(&lora), None)?;
            engine.project(&without, &input, &weight, None, None)
        };
        // As in a decode step, the second time is a graph's if those are on.
        let mut graph = Graph::default();
        (0..2).try_for_each(|_| engine.replay(&mut graph, &both))?;
        self.check_captured(&graph)?;
        Ok(vec![("product with an adapter", with), ("product", without)])
    }

    fn attention(&self, heads: Heads) -> Result<Results> {
        let spans = [Span { prefix: 70, branches: vec![1, 67, 9] }, Span { prefix: 3, branches: vec![] }];
        let t: usize = spans.iter().map(Span::tokens).sum();
        let packing = self.engine.packing_in_items(&spans, heads, 1)?;
        let q = self.random((heads.kv, t * heads.group, heads.width))?;
        let kv = self.key_values(t)?;
        let y = self.columns(t, heads.query_width())?;
        let out = Attended { y: &y, log_sums: &self.engine.log_sums(t, heads)? };
        self.engine.attention(out, &q, &kv, heads, &packing)?;
        let dy = self.random((t, heads.query_width()))?;
        let (dq, dkv) = self.engine.attention_backward(out, &q, &kv, heads, &packing, &dy)?;
        Ok(vec![("output", y), ("dq", dq), ("dk", dkv.keys), ("dv", dkv.values)])
    }

    fn decode_attention(&self, heads: Heads) -> Result<Results> {
        let pages = [7, 2, 5, 0, 6, 1, 3, 4, 8];
        let cache = Cache(self.key_values(pages.len() * PAGE)?);
        let row = |prompt_length, own_pages, own_length| {
            let mut row = Row::idle();
            (row.prompt_length, row.own_pages, row.own_length) = (prompt_length, own_pages, own_length);
            row
        };
        let prompt = 2 * PAGE as u32 + 3;
        let long_answer = 8 * PAGE as u32 + 5;
        let ragged = [row(prompt, 3, 1), row(prompt, 4, 149), row(0, 7, 18), row(0, 0, long_answer)];
        // A batch with many rows takes another kernel, but only a real card has the time for it.
        let many = if self.engine.device().is_cpu() { 0 } else { 520 };
        let mut results = Vec::new();
        for count in [ragged.len(), many].into_iter().filter(|count| *count > 0) {
            let rows = self.engine.rows(count, pages.len(), heads, heads.width, &[])?;
            rows.write(&mut Vec::from_iter(ragged.into_iter().cycle().take(count)), &pages)?;
            let y = self.columns(count, heads.query_width())?;
            self.engine.decode_attention(
                &y,
                &self.random((heads.kv, count * heads.group, heads.width))?,
                &cache,
                heads,
                &rows,
            )?;
            results.push(("output", y));
        }
        Ok(results)
    }

    fn norms(&self) -> Result<Results> {
        let engine = self.engine;
        let shape @ (t, h) = (3, self.widths.hidden);
        let (a, b, weight) = (self.random(shape)?, self.random(shape)?, self.floats(h)?);
        let (sum, of_sum, normed) = (self.spoilt(shape)?, self.columns(t, h)?, self.columns(t, h)?);
        engine.rms_norm(&normed, &a, &weight, EPSILON)?;
        engine.add_rms_norm(&sum, [&a, &b], &of_sum, &weight, EPSILON)?;
        let gradient = engine.rms_norm_backward(&a, &weight, EPSILON, &b, &sum)?;
        Ok(vec![("norm", normed), ("sum", sum), ("sum's norm", of_sum), ("norm's gradient", gradient)])
    }

    fn glu(&self) -> Result<Results> {
        let Widths { feed_forward, activation, .. } = self.widths;
        let gate_up = self.random((3, 2 * feed_forward))?;
        let y = self.columns(3, feed_forward)?;
        self.engine.glu(&y, &gate_up, activation)?;
        let gradient = self.engine.glu_backward(&gate_up, &self.random((3, feed_forward))?, activation)?;
        Ok(vec![("gated unit", y), ("gated unit's gradient", gradient)])
    }

    /// Forwards and backwards through a fork and past a chunk, and then a step from a prompt's state.
    fn delta_net(&self, heads: DeltaHeads) -> Result<Results> {
        let engine = self.engine;
        let net = DeltaNet {
            heads,
            convolution: self.floats((heads.taps, heads.channels()))?,
            decay: (self.on_host((2, heads.values))?.abs()? / 16.0)?.to_device(engine.device())?,
            norm: self.floats(heads.value_width)?,
            epsilon: EPSILON,
        };
        let states = engine.states(heads, 3)?;
        let forward = |tokens: usize, segments| {
            let projected = self.random((tokens, heads.projected_width()))?;
            let y = self.spoilt((tokens, heads.value_columns()))?;
            let now = engine.delta_activations(tokens, heads)?;
            engine.delta_net(&y, &projected, &now, &net, segments, Some(&states))?;
            anyhow::Ok((y, projected, now))
        };
        let span = Span { prefix: 66, branches: vec![9, 1] };
        let segments = engine.segments(std::slice::from_ref(&span), heads, Some(&[1]))?;
        let (y, projected, now) = forward(span.tokens(), &segments)?;
        let gradient = engine.delta_net_backward(&projected, &now, &net, &segments, &self.random(y.shape())?)?;

        let row = |(own_state, own_length)| {
            let mut row = Row::new(0, 1);
            row.prompt_length = span.prefix as u32;
            row.prompt_state = 1;
            row.own_state = own_state;
            row.own_length = own_length;
            row
        };
        let rows = engine.rows(3, 1, self.widths.heads, self.widths.turned, &[])?;
        rows.write(&mut [(0, 1), (2, 1), (2, 2)].map(row), &[0])?;
        let of_rows = engine.segments_for_rows(3, heads)?;
        engine.segment_rows(&of_rows, &rows)?;
        let (step, ..) = forward(3, &of_rows)?;
        Ok(vec![("output", y), ("gradient", gradient), ("step", step)])
    }

    fn rope(&self) -> Result<Results> {
        let (engine, heads) = (self.engine, self.widths.heads);
        let radians = (0..self.widths.turned / 2).map(|pair| 0.9f32.powi(pair as i32)).collect();
        let at = engine.rotation(&[Frequencies::plain(radians)], &[1, 257, 4000], &[2, 0, 1])?;
        let (q, kv) = (self.spoilt((heads.kv, 3 * heads.group, heads.width))?, self.key_values(3)?);
        let bias = self.floats(heads.fused_width())?;
        engine.rope(&q, Store::Batch(&kv), &self.random((3, heads.fused_width()))?, &bias, heads, &at)?;
        let gradient = engine.rope_backward(&q, &kv, heads, &at)?;
        Ok(vec![("queries", q), ("keys", kv.keys), ("values", kv.values), ("RoPE's gradient", gradient)])
    }
}
