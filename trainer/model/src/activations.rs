//! What one layer computes. The backward pass reads it; the sampler reuses one for all layers of a kind, and all steps.

use crate::{
    Architecture, Base,
    layer::{Fused, Mixer},
};
use anyhow::Result;
use candle_core::Tensor;
use stretch_kernels::{Attended, DeltaActivations, Engine, Heads, Input, KeyValues};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    Packed,
    /// A decode step. Only its products are in FP8, where that is on, and its keys and values go straight to the cache.
    Step,
}

pub(crate) struct AttentionActivations {
    /// The projection after the norm of its heads, where the family has one.
    pub normed: Option<Tensor>,
    /// [J, T G, D]
    pub queries: Tensor,
    /// `None` in a step.
    pub key_values: Option<KeyValues>,
    log_sums: Tensor,
    /// Its output before the gate, where the family has one.
    pub ungated: Option<Tensor>,
}

fn first_rows(tensor: &Option<Tensor>, rows: usize) -> Result<Option<Tensor>> {
    Ok(tensor.as_ref().map(|tensor| tensor.narrow(0, 0, rows)).transpose()?)
}

impl AttentionActivations {
    fn new(Base { engine, architecture, .. }: &Base, heads: Heads, tokens: usize, pass: Pass) -> Result<Self> {
        let family = architecture.family;
        Ok(Self {
            normed: family.head_norm.map(|_| engine.activations(tokens, heads.fused_width())).transpose()?,
            queries: engine.output((heads.kv, tokens * heads.group, heads.width), engine.dtype())?,
            key_values: (pass == Pass::Packed).then(|| engine.key_values(heads, tokens)).transpose()?,
            log_sums: engine.log_sums(tokens, heads)?,
            ungated: family.gates_attention().then(|| engine.activations(tokens, heads.query_width())).transpose()?,
        })
    }

    fn first(&self, tokens: usize) -> Result<Self> {
        let (j, all_queries, d) = self.queries.dims3()?;
        let queries = all_queries / self.log_sums.dim(0)? * tokens;
        Ok(Self {
            normed: first_rows(&self.normed, tokens)?,
            queries: self.queries.flatten_all()?.narrow(0, 0, j * queries * d)?.reshape((j, queries, d))?,
            key_values: None,
            log_sums: self.log_sums.narrow(0, 0, tokens)?,
            ungated: first_rows(&self.ungated, tokens)?,
        })
    }

    /// `mixed` is the mixer's output.
    pub fn attended<'a>(&'a self, mixed: &'a Tensor) -> Attended<'a> {
        Attended { y: self.ungated.as_ref().unwrap_or(mixed), log_sums: &self.log_sums }
    }
}

pub(crate) enum Mixing {
    Attention(AttentionActivations),
    DeltaNet(DeltaActivations),
}

pub(crate) struct Activations {
    /// Indexed by `Fused`.
    inputs: [Input; 4],
    /// The product into the mixer.
    pub projected: Tensor,
    pub mixing: Mixing,
    /// What the mixer, and then the feed-forward part, adds to the residual stream.
    pub update: Tensor,
    /// Those two before their norms, where the family has norms after them.
    pub unnormed: [Option<Tensor>; 2],
    pub middle: Tensor,
    pub gate_up: Tensor,
}

impl Activations {
    pub fn new(base: &Base, mixer: Mixer, rank: usize, tokens: usize, pass: Pass) -> Result<Self> {
        let Base { engine, architecture, .. } = base;
        let new_input = if pass == Pass::Step { Engine::input_for_sampling } else { Engine::input };
        let products = architecture.products_of(mixer);
        let [into_mixer, out_of_mixer, gate_up, down] =
            products.each_ref().map(|product| new_input(engine, tokens, product.inputs, product.parts.len() * rank));
        let hidden = || engine.activations(tokens, architecture.hidden);
        let norms = architecture.family.norms;
        let [of_mixer, of_feed_forward] =
            [norms.after_mixer, norms.after_feed_forward].map(|norm| norm.map(|_| hidden()));
        Ok(Self {
            inputs: [into_mixer?, out_of_mixer?, gate_up?, down?],
            projected: engine.activations(tokens, products[Fused::IntoMixer as usize].outputs())?,
            mixing: match mixer {
                Mixer::Attention { heads, .. } => {
                    Mixing::Attention(AttentionActivations::new(base, heads, tokens, pass)?)
                }
                Mixer::DeltaNet(heads) => Mixing::DeltaNet(engine.delta_activations(tokens, heads)?),
            },
            update: hidden()?,
            unnormed: [of_mixer.transpose()?, of_feed_forward.transpose()?],
            middle: hidden()?,
            gate_up: engine.activations(tokens, 2 * architecture.feed_forward)?,
        })
    }

    /// Those of a step with fewer rows, in the same memory.
    fn first(&self, tokens: usize) -> Result<Self> {
        let first = |tensor: &Tensor| tensor.narrow(0, 0, tokens);
        let [into_mixer, out_of_mixer, gate_up, down] = self.inputs.each_ref().map(|input| input.first(tokens));
        let [of_mixer, of_feed_forward] = self.unnormed.each_ref().map(|unnormed| first_rows(unnormed, tokens));
        Ok(Self {
            inputs: [into_mixer?, out_of_mixer?, gate_up?, down?],
            projected: first(&self.projected)?,
            mixing: match &self.mixing {
                Mixing::Attention(own) => Mixing::Attention(own.first(tokens)?),
                Mixing::DeltaNet(own) => Mixing::DeltaNet(own.first(tokens)?),
            },
            update: first(&self.update)?,
            unnormed: [of_mixer?, of_feed_forward?],
            middle: first(&self.middle)?,
            gate_up: first(&self.gate_up)?,
        })
    }

    pub fn input(&self, fused: Fused) -> &Input {
        &self.inputs[fused as usize]
    }

    /// The mixer's output.
    pub fn mixed(&self) -> &Tensor {
        &self.input(Fused::OutOfMixer).x
    }

    /// The layer's input `x`, and what took a product or the mixing of tokens to compute. The rest follows at little cost.
    pub fn costly<'a>(&'a self, x: &'a Tensor) -> impl Iterator<Item = &'a Tensor> {
        let mixed = match &self.mixing {
            Mixing::Attention(own) => own.attended(self.mixed()).y,
            Mixing::DeltaNet(own) => &own.read,
        };
        let low_ranks = self.inputs.iter().map(|input| &input.low);
        [x, &self.projected, mixed, &self.middle, &self.gate_up]
            .into_iter()
            .chain(self.unnormed.iter().flatten())
            .chain(low_ranks)
    }

    /// The numbers that `costly` has for one token.
    pub fn costly_width(architecture: &Architecture, mixer: Mixer, rank: usize) -> usize {
        let products @ [into_mixer, out_of_mixer, gate_up, _] = &architecture.products_of(mixer);
        let norms = architecture.family.norms;
        let of_hidden_width = 2 + norms.after_mixer.iter().chain(&norms.after_feed_forward).count();
        let low_ranks: usize = products.iter().map(|product| product.parts.len() * rank).sum();
        of_hidden_width * architecture.hidden
            + into_mixer.outputs()
            + out_of_mixer.inputs
            + gate_up.outputs()
            + low_ranks
    }
}

/// The sampler's: one for each kind of mixer that the model has.
pub(crate) struct Workspace {
    attention: Option<Activations>,
    delta_net: Option<Activations>,
}

impl Workspace {
    pub fn new(base: &Base, rank: usize, tokens: usize, pass: Pass) -> Result<Self> {
        let for_first = |is_of_kind: fn(&Mixer) -> bool| {
            let mixer = base.architecture.layers.iter().copied().find(is_of_kind);
            mixer.map(|mixer| Activations::new(base, mixer, rank, tokens, pass)).transpose()
        };
        Ok(Self {
            attention: for_first(|mixer| matches!(mixer, Mixer::Attention { .. }))?,
            delta_net: for_first(|mixer| matches!(mixer, Mixer::DeltaNet(_)))?,
        })
    }

    /// That of a step with fewer rows, in the same memory.
    pub fn first(&self, rows: usize) -> Result<Self> {
        let first = |own: &Option<Activations>| own.as_ref().map(|own| own.first(rows)).transpose();
        Ok(Self { attention: first(&self.attention)?, delta_net: first(&self.delta_net)? })
    }

    pub fn of(&self, mixer: Mixer) -> &Activations {
        let own = if matches!(mixer, Mixer::DeltaNet(_)) { &self.delta_net } else { &self.attention };
        own.as_ref().expect("there is one for each of the model's layers")
    }
}
