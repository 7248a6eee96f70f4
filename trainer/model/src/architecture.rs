//! A model's shape, layer by layer. The adapter's layout, the memory plan and the tensors' names all follow from it.

use crate::{
    family::Family,
    layer::{Fused, Mixer, Product},
};
use std::ops::Range;
use stretch_kernels::{Activation, DeltaHeads, Frequencies, Heads, Widths};

#[derive(Clone, Debug)]
pub struct Architecture {
    pub(crate) family: &'static Family,
    pub(crate) layers: Vec<Mixer>,
    pub(crate) hidden: usize,
    pub(crate) feed_forward: usize,
    /// Those of every layer of attention, but for its window.
    pub(crate) heads: Heads,
    /// Rows of the embedding and the head, which may be more than the tokenizer has tokens.
    pub vocabulary: usize,
    pub max_positions: usize,
    pub(crate) activation: Activation,
    pub(crate) norm_epsilon: f32,
    pub(crate) embedding_scale: f32,
    /// Of attention's scores, beyond one over the root of a head's width.
    pub(crate) query_scale: f32,
    /// At least one.
    pub(crate) ropes: Vec<Frequencies>,
    /// What the config says. A head in the weights' files overrules it.
    pub(crate) tied: bool,
    /// Whether the checkpoint says that its weights are bf16.
    pub(crate) saved_as_bf16: bool,
    /// Then only its text model is used.
    pub(crate) has_vision_tower: bool,
}

impl Architecture {
    pub(crate) fn product(&self, mixer: Mixer, fused: Fused) -> Product {
        let hidden = self.hidden;
        let wide = self.feed_forward;
        let is_one_module = self.family.has_fused_modules;
        let (inputs, parts) = match (fused, mixer) {
            (Fused::IntoMixer, Mixer::Attention { heads, .. }) if is_one_module => {
                (hidden, vec![("self_attn.qkv_proj", heads.fused_width())])
            }
            (Fused::IntoMixer, Mixer::Attention { heads, .. }) => {
                let queries = heads.query_width() * if self.family.gates_attention() { 2 } else { 1 };
                let kv = heads.kv_width();
                (hidden, vec![("self_attn.q_proj", queries), ("self_attn.k_proj", kv), ("self_attn.v_proj", kv)])
            }
            (Fused::IntoMixer, Mixer::DeltaNet(heads)) => {
                let parts = vec![
                    ("linear_attn.in_proj_qkv", heads.channels()),
                    ("linear_attn.in_proj_z", heads.value_columns()),
                    ("linear_attn.in_proj_b", heads.values),
                    ("linear_attn.in_proj_a", heads.values),
                ];
                (hidden, parts)
            }
            (Fused::OutOfMixer, Mixer::Attention { heads, .. }) => {
                (heads.query_width(), vec![("self_attn.o_proj", hidden)])
            }
            (Fused::OutOfMixer, Mixer::DeltaNet(heads)) => {
                (heads.value_columns(), vec![("linear_attn.out_proj", hidden)])
            }
            (Fused::GateUp, _) if is_one_module => (hidden, vec![("mlp.gate_up_proj", 2 * wide)]),
            (Fused::GateUp, _) => (hidden, vec![("mlp.gate_proj", wide), ("mlp.up_proj", wide)]),
            (Fused::Down, _) => (wide, vec![("mlp.down_proj", hidden)]),
        };
        Product { inputs, parts }
    }

    /// Indexed by `Fused`.
    pub(crate) fn products_of(&self, mixer: Mixer) -> [Product; 4] {
        Fused::ALL.map(|fused| self.product(mixer, fused))
    }

    /// By layer, and then by `Fused`.
    pub(crate) fn products(&self) -> impl Iterator<Item = Product> {
        self.layers.iter().flat_map(|mixer| self.products_of(*mixer))
    }

    pub(crate) fn layer_parameters(&self) -> usize {
        self.products().map(|product| product.inputs * product.outputs()).sum()
    }

    pub fn parameters(&self) -> usize {
        self.layer_parameters() + self.vocabulary * self.hidden * if self.tied { 1 } else { 2 }
    }

    /// The heads of each layer of attention.
    pub(crate) fn attention_layers(&self) -> impl Iterator<Item = Heads> {
        self.layers
            .iter()
            .filter_map(|mixer| if let Mixer::Attention { heads, .. } = mixer { Some(*heads) } else { None })
    }

    /// All delta nets are alike. `None` for a model without any.
    pub(crate) fn delta_heads(&self) -> Option<DeltaHeads> {
        self.delta_nets().next()
    }

    /// The heads of each delta net.
    pub(crate) fn delta_nets(&self) -> impl Iterator<Item = DeltaHeads> {
        self.layers.iter().filter_map(|mixer| if let Mixer::DeltaNet(heads) = mixer { Some(*heads) } else { None })
    }

    /// The cosines and sines of one token, for all RoPEs.
    pub(crate) fn angle_width(&self) -> usize {
        self.ropes.iter().map(Frequencies::width).sum()
    }

    /// Which of those are for one RoPE.
    pub(crate) fn angles_of(&self, rope: usize) -> Range<usize> {
        let start = self.ropes[..rope].iter().map(Frequencies::width).sum();
        start..start + self.ropes[rope].width()
    }

    /// With LongRoPE, a token that follows more tokens than this is predicted with other angles for all of them.
    /// Those angles have their places from this one on.
    pub(crate) fn short_context(&self) -> Option<usize> {
        self.ropes[0].long.as_ref().map(|(start, _)| *start as usize)
    }

    /// The short context, if a sequence of so many tokens ends with the long angles. Its last token is never read.
    pub(crate) fn context_outgrown_by(&self, tokens: usize) -> Option<usize> {
        self.short_context().filter(|context| tokens > context + 1)
    }

    /// For the check of the fast paths.
    pub fn widths(&self) -> Widths {
        Widths {
            heads: self.heads.with_window(self.attention_layers().find_map(|heads| heads.window)),
            turned: self.ropes[0].width(),
            hidden: self.hidden,
            feed_forward: self.feed_forward,
            activation: self.activation,
            delta_heads: self.delta_heads(),
        }
    }
}
