//! The decoder's layers, forward and backward. Only the adapter gets gradients.

use crate::{
    Base,
    activations::{Activations, Pass},
    context::{Context, Packed},
    layer::Fused,
    ready_adapter::ReadyAdapter,
};
use anyhow::{Context as _, Result};
use candle_core::{DType, Tensor};
use stretch_kernels::{Engine, LoraWeights, Mask, Softmax, Stash};

/// What one layer's backward pass needs.
pub(crate) struct Tape {
    pub input: Tensor,
    pub activations: Activations,
}

pub(crate) struct Decoder<'a> {
    pub base: &'a Base,
    pub engine: &'a Engine,
    pub adapter: &'a ReadyAdapter,
    /// For the batch at hand.
    pub dropout: Option<Mask>,
}

impl<'a> Decoder<'a> {
    pub fn new(base: &'a Base, adapter: &'a ReadyAdapter) -> Self {
        Self { base, engine: &base.engine, adapter, dropout: None }
    }

    pub fn softmax(&self, temperature: f32) -> Softmax {
        Softmax { vocabulary: self.base.tokens, temperature }
    }

    pub fn select(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        Ok(x.index_select(&self.engine.upload(rows, rows.len())?, 0)?)
    }

    pub fn embed(&self, ids: &[u32]) -> Result<Tensor> {
        self.base.check_tokens(ids)?;
        let mut x = self.select(&self.base.embedding, ids)?;
        let scale = self.base.architecture.embedding_scale;
        if scale != 1.0 {
            x = (x.to_dtype(DType::F32)? * f64::from(scale))?;
        }
        Ok(x.to_dtype(self.engine.dtype())?)
    }

    /// Uninitialised, [T, H].
    pub fn hidden(&self, tokens: usize) -> Result<Tensor> {
        self.engine.activations(tokens, self.base.architecture.hidden)
    }

    pub fn tape(&self, index: usize, input: Tensor) -> Result<Tape> {
        let mixer = self.base.architecture.layers[index];
        Ok(Tape {
            activations: Activations::new(self.base, mixer, self.adapter.rank, input.dim(0)?, Pass::Packed)?,
            input,
        })
    }

    /// Uninitialised, for `logits`: [R, H] and [R, V].
    pub fn head(&self, rows: usize) -> Result<[Tensor; 2]> {
        Ok([self.hidden(rows)?, self.engine.output((rows, self.base.logits), DType::F32)?])
    }

    pub fn logits<'h>(&self, [normed, logits]: &'h [Tensor; 2], hidden: &Tensor) -> Result<&'h Tensor> {
        self.engine.rms_norm(normed, hidden, &self.base.final_norm, self.base.architecture.norm_epsilon)?;
        self.engine.logits(logits, normed, &self.base.head)?;
        Ok(logits)
    }

    pub fn logits_backward(&self, hidden: &Tensor, d_logits: &Tensor) -> Result<Tensor> {
        let d_normed = self.engine.logits_backward(d_logits, &self.base.head)?;
        let epsilon = self.base.architecture.norm_epsilon;
        self.engine.rms_norm_backward(hidden, &self.base.final_norm, epsilon, &d_normed, &hidden.zeros_like()?)
    }

    /// Without a `weight` there is no norm, and `y` is a copy.
    fn norm(&self, y: &Tensor, x: &Tensor, weight: &Option<Tensor>) -> Result<()> {
        match weight {
            Some(weight) => self.engine.rms_norm(y, x, weight, self.base.architecture.norm_epsilon),
            None => self.engine.copy(y, x),
        }
    }

    fn add_and_norm(&self, sum: &Tensor, [a, b]: [&Tensor; 2], y: &Tensor, weight: &Option<Tensor>) -> Result<()> {
        if let Some(weight) = weight {
            return self.engine.add_rms_norm(sum, [a, b], y, weight, self.base.architecture.norm_epsilon);
        }
        self.engine.add(sum, a, b)?;
        self.engine.copy(y, sum)
    }

    /// The gradient of `x`, added to the one that `bypassed` the norm.
    fn norm_backward(&self, x: &Tensor, weight: &Option<Tensor>, dy: &Tensor, bypassed: &Tensor) -> Result<Tensor> {
        if let Some(weight) = weight {
            return self.engine.rms_norm_backward(x, weight, self.base.architecture.norm_epsilon, dy, bypassed);
        }
        let dx = self.hidden(x.dim(0)?)?;
        self.engine.add(&dx, dy, bypassed)?;
        Ok(dx)
    }

    /// Norms the layer's input `x`. Given the layer `before`, it first writes that one's output there.
    pub fn begin_layer(&self, index: usize, x: &Tensor, now: &Activations, before: Option<&Activations>) -> Result<()> {
        let normed = &now.input(Fused::IntoMixer).x;
        let weight = &self.base.layers[index].norms.before_mixer;
        match before {
            Some(before) => self.add_and_norm(x, [&before.middle, &before.update], normed, weight),
            None => self.norm(normed, x, weight),
        }
    }

    /// The rest of the layer, but for its last sum, which is left to the next `begin_layer` or to `finish`.
    pub fn layer(&self, index: usize, x: &Tensor, now: &Activations, context: Context) -> Result<()> {
        let engine = self.engine;
        let layer = &self.base.layers[index];
        let project = |y: &Tensor, fused: Fused| {
            let weight = &layer.products[fused as usize];
            engine.project(y, now.input(fused), weight, self.adapter.of(index, fused), self.mask(index, fused).as_ref())
        };
        let write_update = |fused: Fused, unnormed: &Option<Tensor>, weight: &Option<Tensor>| match unnormed {
            Some(unnormed) => project(unnormed, fused).and_then(|()| self.norm(&now.update, unnormed, weight)),
            None => project(&now.update, fused),
        };
        let [of_mixer, of_feed_forward] = &now.unnormed;

        project(&now.projected, Fused::IntoMixer)?;
        layer.mixer.forward(engine, now, context)?;
        write_update(Fused::OutOfMixer, of_mixer, &layer.norms.after_mixer)?;

        let normed = &now.input(Fused::GateUp).x;
        self.add_and_norm(&now.middle, [x, &now.update], normed, &layer.norms.before_feed_forward)?;
        project(&now.gate_up, Fused::GateUp)?;
        engine.glu(&now.input(Fused::Down).x, &now.gate_up, self.base.architecture.activation)?;
        write_update(Fused::Down, of_feed_forward, &layer.norms.after_feed_forward)
    }

    /// Writes the last layer's output, which may replace its input.
    pub fn finish(&self, y: &Tensor, last: &Activations) -> Result<()> {
        self.engine.add(y, &last.middle, &last.update)
    }

    /// A layer's tape from what the sampler kept of it in `slots`.
    pub fn restore_layer(&self, index: usize, stash: &Stash, slots: &[u32], packed: &Packed) -> Result<Tape> {
        let engine = self.engine;
        let layer = &self.base.layers[index];
        let tape = self.tape(index, self.hidden(slots.len())?)?;
        let now = &tape.activations;
        engine.restore(now.costly(&tape.input), stash, slots)?;
        self.begin_layer(index, &tape.input, now, None)?;
        layer.mixer.restore(engine, now, packed)?;
        self.norm(&now.input(Fused::GateUp).x, &now.middle, &layer.norms.before_feed_forward)?;
        engine.glu(&now.input(Fused::Down).x, &now.gate_up, self.base.architecture.activation)?;
        Ok(tape)
    }

    /// Adds the layer's share to `gradients`, and returns the gradient of its input.
    pub fn layer_backward(
        &self,
        index: usize,
        Tape { input, activations: now }: &Tape,
        packed: &Packed,
        dy: &Tensor,
        gradients: &[LoraWeights],
    ) -> Result<Tensor> {
        let engine = self.engine;
        let layer = &self.base.layers[index];
        let back = |fused: Fused, dy: &Tensor| {
            let weight = &layer.products[fused as usize];
            let lora = self.adapter.of(index, fused).context("the policy has no adapter")?;
            let mask = self.mask(index, fused);
            engine.project_backward(dy, now.input(fused), weight, lora, mask.as_ref(), &gradients[fused as usize])
        };
        let back_from_update =
            |fused: Fused, unnormed: &Option<Tensor>, weight: &Option<Tensor>, dy: &Tensor| match unnormed {
                Some(unnormed) => back(fused, &self.norm_backward(unnormed, weight, dy, &dy.zeros_like()?)?),
                None => back(fused, dy),
            };
        let [of_mixer, of_feed_forward] = &now.unnormed;

        let d_gated = back_from_update(Fused::Down, of_feed_forward, &layer.norms.after_feed_forward, dy)?;
        let d_gate_up = engine.glu_backward(&now.gate_up, &d_gated, self.base.architecture.activation)?;
        drop(d_gated);
        let d_normed = back(Fused::GateUp, &d_gate_up)?;
        let d_middle = self.norm_backward(&now.middle, &layer.norms.before_feed_forward, &d_normed, dy)?;

        let d_mixed = back_from_update(Fused::OutOfMixer, of_mixer, &layer.norms.after_mixer, &d_middle)?;
        let d_normed = back(Fused::IntoMixer, &layer.mixer.backward(engine, now, packed, &d_mixed)?)?;
        self.norm_backward(input, &layer.norms.before_mixer, &d_normed, &d_middle)
    }

    fn mask(&self, layer: usize, fused: Fused) -> Option<Mask> {
        self.dropout.as_ref().map(|mask| mask.at(Fused::ALL.len() * layer + fused as usize))
    }
}
