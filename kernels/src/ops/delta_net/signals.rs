//! From the projection to the delta rule's signals.
//!
//! Each channel is convolved over the latest tokens and goes through SiLU. Keys get a length of 1, and queries that of
//! attention's scale.

use super::{
    segments::{Segment, Segments, Source},
    shape::{DeltaHeads, DeltaNet, States},
};
use crate::{
    Engine,
    cpu::{
        Scratch, each_row,
        math::{dot, sigmoid},
    },
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::Result;
use candle_core::{DType, Tensor};

/// Under the root of a length, as in signals.cu.
const LENGTH_EPSILON: f32 = 1e-6;

/// As PyTorch's, which is the identity above 20.
fn softplus(x: f32) -> f32 {
    if x > 20.0 { x } else { x.exp().ln_1p() }
}

#[inline(always)]
fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
    for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
        *sum += a * b;
    }
}

#[inline(always)]
fn silu_into(out: &mut [f32], x: &[f32]) {
    for (out, x) in out.iter_mut().zip(x) {
        *out = x * sigmoid(*x);
    }
}

/// The length that a head of queries or keys gets. The heads of queries come first.
fn length_of(head: usize, heads: DeltaHeads) -> f32 {
    if head < heads.keys { 1.0 / (heads.key_width as f32).sqrt() } else { 1.0 }
}

struct Convolution<'a> {
    heads: DeltaHeads,
    weights: &'a [f32],
    sources: &'a [u32],
    projected: &'a [f32],
    recent: &'a [f32],
}

impl Convolution<'_> {
    #[inline(always)]
    fn of(&self, token: usize) -> Scratch {
        let Self { heads, .. } = *self;
        let mut sums = Scratch::new(heads.channels());
        sums.fill(0.0);
        for (weights, source) in self.weights.chunks(heads.channels()).zip(&self.sources[token * heads.taps..]) {
            match Source::of(*source) {
                Source::Zeros => {}
                Source::Token(token) => {
                    add_products(&mut sums, weights, &self.projected[token * heads.projected_width()..])
                }
                Source::Recent(row) => add_products(&mut sums, weights, &self.recent[row * heads.channels()..]),
            }
        }
        sums
    }
}

/// A token's gradient of the channels, summed over the heads that share them. `of_head` gives each one's row.
#[inline(always)]
fn gather_heads<'a>(d_channels: &mut [f32], heads: DeltaHeads, of_head: impl Fn(usize) -> &'a [f32]) {
    let DeltaHeads { key_width, value_width, .. } = heads;
    let (d_shared, d_values) = d_channels.split_at_mut(2 * heads.key_columns());
    d_shared.fill(0.0);
    for (head, d_value) in d_values.chunks_mut(value_width).enumerate() {
        let gradient = of_head(head);
        let key_head = head / (heads.values / heads.keys);
        for (sums, own) in d_shared.chunks_mut(heads.key_columns()).zip(gradient.chunks(key_width)) {
            sums[key_head * key_width..].iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        }
        d_value.copy_from_slice(&gradient[2 * key_width..][..value_width]);
    }
}

/// Turns a token's gradient of the channels into that of the convolution's output.
#[inline(always)]
fn before_lengths_and_silu(gradient: &mut [f32], convolved: &[f32], heads: DeltaHeads) {
    let mut activated = Scratch::new(2 * heads.key_columns());
    silu_into(&mut activated, convolved);
    for (head, (gradient, x)) in gradient.chunks_mut(heads.key_width).zip(activated.chunks(heads.key_width)).enumerate()
    {
        let inverse = 1.0 / (dot(x, x) + LENGTH_EPSILON).sqrt();
        let pull = dot(x, gradient) * inverse * inverse;
        let scale = length_of(head, heads) * inverse;
        gradient.iter_mut().zip(x).for_each(|(gradient, x)| *gradient = scale * (*gradient - pull * x));
    }
    for (gradient, x) in gradient.iter_mut().zip(convolved) {
        let open = sigmoid(*x);
        *gradient *= open * (1.0 + x * (1.0 - open));
    }
}

/// A block for each head of queries, keys and values, and one for the strengths and decays.
fn grid(tokens: usize, heads: DeltaHeads) -> [usize; 3] {
    [tokens, 2 * heads.keys + heads.values + 1, 1]
}

impl Engine {
    pub(super) fn delta_signals(
        &self,
        signals: &Tensor,
        projected: &Tensor,
        net: &DeltaNet,
        segments: &Segments,
        states: Option<&States>,
    ) -> Result<()> {
        let _timer = self.timer("delta_signals");
        let heads = net.heads;
        // Without states no source is recent, so any tensor serves.
        let recent = states.map_or(&net.decay, |states| &states.recent);
        let Backend::Cpu(isa) = &self.backend else {
            let inputs = [projected, recent, &segments.sources, &net.convolution, &net.decay].map(In);
            let args = heads.after(&[&[Out(signals)], &inputs[..]].concat());
            return Launch::new("delta_signals", grid(signals.dim(0)?, heads), heads.threads(), &args).run(self.gpu()?);
        };
        let projected: &[f32] = &host::read(projected)?;
        let decay: &[f32] = &host::read(&net.decay)?;
        let (rates, biases) = decay.split_at(heads.values);
        let weights = &host::read(&net.convolution)?;
        let sources = &host::read(&segments.sources)?;
        let convolution = Convolution { heads, weights, sources, projected, recent: &host::read(recent)? };
        each_row!(isa, signals, heads.signal_width(), heads.taps * heads.channels(), |token, row| {
            let (channels, of_heads) = row.split_at_mut(heads.channels());
            silu_into(channels, &convolution.of(token));
            for (head, x) in channels.chunks_mut(heads.key_width).take(2 * heads.keys).enumerate() {
                let scale = length_of(head, heads) / (dot(x, x) + LENGTH_EPSILON).sqrt();
                x.iter_mut().for_each(|x| *x *= scale);
            }
            let inputs = &projected[token * heads.projected_width() + heads.logits_start()..];
            for head in 0..heads.values {
                of_heads[head] = sigmoid(inputs[head]);
                of_heads[heads.values + head] =
                    (-rates[head] * softplus(inputs[heads.values + head] + biases[head])).exp();
            }
        });
        Ok(())
    }

    /// For each segment that leaves a state, the inputs that the convolution of its next tokens will take.
    pub(super) fn save_recent_inputs(
        &self,
        states: &States,
        projected: &Tensor,
        heads: DeltaHeads,
        segments: &Segments,
    ) -> Result<()> {
        let _timer = self.timer("delta_signals");
        let channels = heads.channels();
        if self.is_gpu() {
            let args = heads.after(&[Out(&states.recent), In(projected), In(&segments.table), In(&segments.sources)]);
            let grid = [segments.table.dim(0)?, channels.div_ceil(heads.threads()), 1];
            return Launch::new("save_recent_inputs", grid, heads.threads(), &args).run(self.gpu()?);
        }
        let projected: &[f32] = &host::read(projected)?;
        let table: &[u32] = &host::read(&segments.table)?;
        let sources: &[u32] = &host::read(&segments.sources)?;
        host::write(&states.recent, |recent: &mut [f32]| {
            for segment in Segment::all_in(table) {
                let Some(slot) = segment.slot_after() else { continue };
                let Some(last) = segment.tokens().last() else { continue };
                // Oldest first, so that no row is overwritten before it has moved.
                for tap in 1..heads.taps {
                    let start = (slot * (heads.taps - 1) + tap - 1) * channels;
                    match Source::of(sources[last * heads.taps + tap]) {
                        Source::Zeros => recent[start..][..channels].fill(0.0),
                        Source::Recent(row) => recent.copy_within(row * channels..(row + 1) * channels, start),
                        Source::Token(token) => {
                            let inputs = &projected[token * heads.projected_width()..][..channels];
                            recent[start..][..channels].copy_from_slice(inputs);
                        }
                    }
                }
            }
        })
    }

    /// Writes all of `d_projected` but the columns of the output's gates. `d_signals` is from `delta_rule_backward`.
    pub(super) fn delta_signals_backward(
        &self,
        d_projected: &Tensor,
        projected: &Tensor,
        d_signals: &Tensor,
        net: &DeltaNet,
        segments: &Segments,
    ) -> Result<()> {
        let _timer = self.timer("delta_signals");
        let heads = net.heads;
        let (t, width) = projected.dims2()?;
        let channels = heads.channels();
        let links = segments.links()?;
        let d_convolved = &self.output((t, channels), DType::F32)?;
        let Backend::Cpu(isa) = &self.backend else {
            let inputs = [projected, d_signals, &segments.sources, &net.convolution, &net.decay].map(In);
            let args = heads.after(&[&[Out(d_convolved), Out(d_projected)], &inputs[..]].concat());
            Launch::new("delta_signals_backward", grid(t, heads), heads.threads(), &args).run(self.gpu()?)?;
            let inputs = [d_convolved, &links.readers, &links.reader_starts, &net.convolution].map(In);
            let args = heads.after(&[&[Out(d_projected)], &inputs[..]].concat());
            return Launch::rows("convolution_backward", t, channels, &args).run(self.gpu()?);
        };
        let projected: &[f32] = &host::read(projected)?;
        let d_signals: &[f32] = &host::read(d_signals)?;
        let of_head = |head: usize, token: usize| {
            &d_signals[(head * t + token) * heads.gradient_width()..][..heads.gradient_width()]
        };
        let weights: &[f32] = &host::read(&net.convolution)?;
        let convolution =
            Convolution { heads, weights, sources: &host::read(&segments.sources)?, projected, recent: &[] };
        each_row!(isa, d_convolved, channels, heads.taps * channels, |token, row| {
            gather_heads(row, heads, |head| of_head(head, token));
            before_lengths_and_silu(row, &convolution.of(token), heads);
        });

        let d_convolved: &[f32] = &host::read(d_convolved)?;
        let readers: &[u32] = &host::read(&links.readers)?;
        let starts: &[u32] = &host::read(&links.reader_starts)?;
        let decay: &[f32] = &host::read(&net.decay)?;
        let (rates, biases) = decay.split_at(heads.values);
        each_row!(isa, d_projected, width, heads.taps * channels, |token, row| {
            row[..channels].fill(0.0);
            for place in &readers[starts[token] as usize..starts[token + 1] as usize] {
                let reader = *place as usize / heads.taps;
                let tap = *place as usize % heads.taps;
                add_products(&mut row[..channels], &weights[tap * channels..], &d_convolved[reader * channels..]);
            }
            for head in 0..heads.values {
                let gradient = &of_head(head, token)[heads.gradient_width() - 2..];
                let of_decay = heads.logits_start() + heads.values + head;
                row[heads.logits_start() + head] = gradient[0];
                row[of_decay] =
                    -gradient[1] * rates[head] * sigmoid(projected[token * width + of_decay] + biases[head]);
            }
        });
        Ok(())
    }
}
