//! The names and shapes of a model's tensors, as a checkpoint without a vision tower has them.

use crate::{
    Architecture,
    layer::{Fused, Mixer},
};

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const FINAL_NORM: &str = "model.norm.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

const LAYERS: &str = "model.layers.";
/// Old versions of transformers saved RoPE's frequencies, which follow from the config.
const SAVED_FREQUENCIES: &str = "rotary_emb.inv_freq";

/// Within a layer.
pub(crate) const QUERY_NORM: &str = "self_attn.q_norm.weight";
pub(crate) const KEY_NORM: &str = "self_attn.k_norm.weight";
pub(crate) const CONVOLUTION: &str = "linear_attn.conv1d.weight";
pub(crate) const LOG_DECAY_RATE: &str = "linear_attn.A_log";
pub(crate) const DECAY_BIAS: &str = "linear_attn.dt_bias";
pub(crate) const GATED_NORM: &str = "linear_attn.norm.weight";

/// Where a model with a vision tower has its text model, as transformers loads it.
const TEXT_MODEL: &str = "model.language_model.";
/// What such checkpoints may call the text model's parts, and what we call them. Gemma 3 was published with the last two.
const ALIASES: [(&str, &str); 3] =
    [(TEXT_MODEL, "model."), ("language_model.model.", "model."), ("language_model.lm_head.", "lm_head.")];

pub(crate) fn in_layer(layer: usize, name: &str) -> String {
    format!("{LAYERS}{layer}.{name}")
}

/// A checkpoint may also hold a vision tower, or modules that predict further tokens.
pub(crate) fn is_of_a_layer_or_the_head(name: &str) -> bool {
    (name.starts_with(LAYERS) || name.starts_with("lm_head.")) && !name.ends_with(SAVED_FREQUENCIES)
}

/// Our name for a checkpoint's tensor or module.
pub(crate) fn without_vision_tower(name: &str) -> String {
    let renamed = ALIASES.iter().find_map(|(alias, own)| Some(format!("{own}{}", name.strip_prefix(alias)?)));
    renamed.unwrap_or_else(|| name.into())
}

pub(crate) fn beside_vision_tower(name: &str) -> String {
    name.replacen("model.", TEXT_MODEL, 1)
}

fn of_layer(architecture: &Architecture, mixer: Mixer) -> Vec<(String, Vec<usize>)> {
    let family = architecture.family;
    let mut tensors: Vec<_> =
        family.norms.all().map(|norm| (format!("{norm}.weight"), vec![architecture.hidden])).collect();
    match (mixer, family.head_norm) {
        (Mixer::Attention { .. }, None) => {}
        (Mixer::Attention { heads, .. }, Some(span)) => {
            let [of_queries, of_keys] = span.widths(heads);
            tensors.extend([(QUERY_NORM.into(), vec![of_queries]), (KEY_NORM.into(), vec![of_keys])]);
        }
        (Mixer::DeltaNet(heads), _) => tensors.extend([
            (CONVOLUTION.into(), vec![heads.channels(), 1, heads.taps]),
            (LOG_DECAY_RATE.into(), vec![heads.values]),
            (DECAY_BIAS.into(), vec![heads.values]),
            (GATED_NORM.into(), vec![heads.value_width]),
        ]),
    }
    for fused in Fused::ALL {
        let product = architecture.product(mixer, fused);
        for (name, outputs) in product.parts {
            tensors.push((format!("{name}.weight"), vec![outputs, product.inputs]));
            if family.qkv_bias && matches!(fused, Fused::IntoMixer) {
                tensors.push((format!("{name}.bias"), vec![outputs]));
            }
        }
    }
    tensors
}

/// The name and shape of each tensor that the decoder reads.
pub(crate) fn expected_tensors(architecture: &Architecture) -> Vec<(String, Vec<usize>)> {
    let table = vec![architecture.vocabulary, architecture.hidden];
    let mut tensors = vec![(EMBEDDING.into(), table.clone()), (FINAL_NORM.into(), vec![architecture.hidden])];
    if !architecture.tied {
        tensors.push((HEAD.into(), table));
    }
    for (layer, mixer) in architecture.layers.iter().enumerate() {
        tensors.extend(of_layer(architecture, *mixer).into_iter().map(|(name, shape)| (in_layer(layer, &name), shape)));
    }
    tensors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tensors_that_would_change_a_text_count_as_left_out() {
        let counts = |name: &str| is_of_a_layer_or_the_head(&without_vision_tower(name));
        assert!(counts("lm_head.bias"));
        assert!(counts("language_model.model.layers.3.mlp.up_proj.bias"));
        assert!(!counts("model.layers.0.self_attn.rotary_emb.inv_freq"));
        assert!(!counts("model.visual.blocks.0.attn.qkv.weight"));
        assert!(!counts("mtp.layers.0.mlp.up_proj.weight"));
    }
}
