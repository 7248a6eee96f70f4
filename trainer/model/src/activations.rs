//! What one layer computes. The backward pass reads it; the sampler uses one for every layer and step.

use crate::{Base, architecture::Fused};
use anyhow::Result;
use candle_core::Tensor;
use stretch_kernels::{Attended, Engine, Input};

pub(crate) struct Activations {
    /// Indexed by `Fused`.
    inputs: [Input; 4],
    pub qkv: Tensor,
    /// After the norm of its heads, where the family has one.
    pub normed_qkv: Option<Tensor>,
    /// [J, T G, D]
    pub queries: Tensor,
    log_sums: Tensor,
    /// What attention, and then the feed-forward part, adds to the residual stream.
    pub update: Tensor,
    pub middle: Tensor,
    pub gate_up: Tensor,
}

type NewInput = fn(&Engine, usize, usize, usize) -> Result<Input>;

impl Activations {
    pub fn new(base: &Base, rank: usize, tokens: usize) -> Result<Self> {
        Self::with_inputs(base, rank, tokens, Engine::input)
    }

    /// Only these are multiplied in FP8, where that is on.
    pub fn for_decode_step(base: &Base, rank: usize, rows: usize) -> Result<Self> {
        Self::with_inputs(base, rank, rows, Engine::input_for_sampling)
    }

    fn with_inputs(base: &Base, rank: usize, tokens: usize, new_input: NewInput) -> Result<Self> {
        let Base { engine, architecture, .. } = base;
        let heads = architecture.heads;
        let [qkv_input, output, gate_up, down] = Fused::ALL.map(|fused| {
            let (width, parts) = architecture.projections(fused);
            new_input(engine, tokens, width, parts.len() * rank)
        });
        let qkv = || engine.activations(tokens, heads.fused_width());
        Ok(Self {
            inputs: [qkv_input?, output?, gate_up?, down?],
            qkv: qkv()?,
            normed_qkv: architecture.family.head_norm.then(qkv).transpose()?,
            queries: engine.output((heads.kv, tokens * heads.group, heads.width), engine.dtype())?,
            log_sums: engine.log_sums(tokens, heads)?,
            update: engine.activations(tokens, architecture.hidden)?,
            middle: engine.activations(tokens, architecture.hidden)?,
            gate_up: engine.activations(tokens, 2 * architecture.feed_forward)?,
        })
    }

    /// For fewer tokens, in the same memory.
    pub fn first(&self, tokens: usize) -> Result<Self> {
        let first = |tensor: &Tensor| tensor.narrow(0, 0, tokens);
        let (j, all_queries, d) = self.queries.dims3()?;
        let queries = all_queries / self.qkv.dim(0)? * tokens;
        let [qkv, output, gate_up, down] = self.inputs.each_ref().map(|input| input.first(tokens));
        Ok(Self {
            inputs: [qkv?, output?, gate_up?, down?],
            qkv: first(&self.qkv)?,
            normed_qkv: self.normed_qkv.as_ref().map(first).transpose()?,
            queries: self.queries.flatten_all()?.narrow(0, 0, j * queries * d)?.reshape((j, queries, d))?,
            log_sums: first(&self.log_sums)?,
            update: first(&self.update)?,
            middle: first(&self.middle)?,
            gate_up: first(&self.gate_up)?,
        })
    }

    pub fn input(&self, fused: Fused) -> &Input {
        &self.inputs[fused as usize]
    }

    pub fn attended(&self) -> Attended<'_> {
        Attended { y: &self.input(Fused::Output).x, log_sums: &self.log_sums }
    }

    /// The layer's input `x`, and what took a product or attention to compute. The rest follows at little cost.
    pub fn costly<'a>(&'a self, x: &'a Tensor) -> [&'a Tensor; 9] {
        let [qkv, output, gate_up, down] = &self.inputs;
        [x, &self.qkv, &output.x, &self.middle, &self.gate_up, &qkv.low, &output.low, &gate_up.low, &down.low]
    }
}
