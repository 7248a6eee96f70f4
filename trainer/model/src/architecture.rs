//! A model's shape, from config.json as old and new versions of transformers write it.

use crate::{
    family::Family,
    rope::Rope,
    source::{Source, read_json},
};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use stretch_kernels::{Frequencies, Heads, Widths};

/// Each of the model's sizes must be at most this, which keeps their products from overflowing.
const MAX_SIZE: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Architecture {
    pub(crate) family: &'static Family,
    pub(crate) layers: usize,
    pub(crate) hidden: usize,
    pub(crate) feed_forward: usize,
    pub(crate) heads: Heads,
    /// Rows of the embedding and the head, which may be more than the tokenizer has tokens.
    pub vocabulary: usize,
    pub max_positions: usize,
    pub(crate) norm_epsilon: f32,
    pub(crate) frequencies: Frequencies,
    /// By layer.
    pub(crate) has_rope: Vec<bool>,
    /// What the config says. A head in the weights' files overrules it.
    pub(crate) tied: bool,
    /// Whether the checkpoint says that its weights are bf16.
    pub(crate) saved_as_bf16: bool,
}

/// The seven projections, fused into four products by their input.
#[derive(Clone, Copy)]
pub(crate) enum Fused {
    Qkv,
    Output,
    GateUp,
    Down,
}

impl Fused {
    pub(crate) const ALL: [Self; 4] = [Self::Qkv, Self::Output, Self::GateUp, Self::Down];
}

#[derive(Deserialize)]
struct Config {
    num_hidden_layers: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Option<usize>,
}

impl Config {
    fn layers_with_rope(&self, family: &Family) -> Result<Vec<bool>> {
        let layers = self.num_hidden_layers;
        let Some(usual_interval) = family.no_rope_interval else { return Ok(vec![true; layers]) };
        if let Some(listed) = &self.no_rope_layers {
            ensure!(listed.len() >= layers, "no_rope_layers has {} entries for {layers} layers", listed.len());
            // Despite the name, a 1 is a layer with RoPE.
            return Ok(listed.iter().map(|entry| *entry != 0).collect());
        }
        let interval = self.no_rope_layer_interval.unwrap_or(usual_interval);
        Ok((1..=layers).map(|layer| !layer.is_multiple_of(interval)).collect())
    }
}

fn refuse_unsupported(json: &Value, family: &Family, positions: usize) -> Result<()> {
    for feature in ["use_sliding_window", "attention_bias", "mlp_bias", "quantization_config"] {
        ensure!(
            matches!(json[feature], Value::Null | Value::Bool(false)),
            "unsupported architecture: {feature} is set"
        );
    }
    let activation = json["hidden_act"].as_str().unwrap_or("silu");
    ensure!(activation == "silu", "unsupported architecture: hidden_act is {activation}, not silu");
    for kind in json["layer_types"].as_array().into_iter().flatten() {
        ensure!(kind == "full_attention", "unsupported architecture: layer_types has {kind}");
    }
    if let Some(usual) = family.sliding_window {
        let window = json.get("sliding_window").map_or(Some(usual as u64), Value::as_u64).unwrap_or(u64::MAX);
        ensure!(window >= positions as u64, "unsupported architecture: a sliding_window of {window} tokens");
    }
    Ok(())
}

impl Architecture {
    pub fn read(source: &Source) -> Result<Self> {
        let json = read_json(&source.required("config.json")?)?;
        Self::from_json(&json).with_context(|| format!("config.json of {}", source.name()))
    }

    pub(crate) fn from_json(json: &Value) -> Result<Self> {
        let family = Family::named(json["model_type"].as_str().unwrap_or("missing"))?;
        let config = Config::deserialize(json)?;
        let (queries, hidden) = (config.num_attention_heads, config.hidden_size);
        let kv = config.num_key_value_heads.or(family.kv_heads).unwrap_or(queries);
        let width = config.head_dim.or(family.head_width).unwrap_or(hidden / queries.max(1));
        let (layers, feed_forward, vocabulary) =
            (config.num_hidden_layers, config.intermediate_size, config.vocab_size);
        let sizes = [hidden, feed_forward, vocabulary, kv, queries.saturating_mul(width), layers.saturating_mul(1024)];
        ensure!(
            sizes.iter().all(|size| (1..=MAX_SIZE).contains(size)),
            "a size is 0 or past the limit ({MAX_SIZE}; 1024 layers)"
        );
        ensure!(queries % kv == 0 && width % 2 == 0, "{queries} heads of width {width} cannot share {kv} key heads");
        let rope = Rope::read(json, width, family.rope_theta, config.max_position_embeddings)?;
        refuse_unsupported(json, family, rope.positions)?;
        Ok(Self {
            family,
            layers,
            hidden,
            feed_forward,
            heads: Heads { kv, group: queries / kv, width },
            vocabulary,
            max_positions: rope.positions,
            norm_epsilon: config.rms_norm_eps.unwrap_or(1e-6),
            frequencies: rope.frequencies,
            has_rope: config.layers_with_rope(family)?,
            tied: config.tie_word_embeddings.unwrap_or(family.tied),
            saved_as_bf16: json["dtype"] == "bfloat16" || json["torch_dtype"] == "bfloat16",
        })
    }

    /// A fused product's input width, and the name and output width of each projection in it.
    pub(crate) fn projections(&self, fused: Fused) -> (usize, Vec<(&'static str, usize)>) {
        let (h, f, q, kv) = (self.hidden, self.feed_forward, self.heads.query_width(), self.heads.kv_width());
        match fused {
            Fused::Qkv => (h, vec![("self_attn.q_proj", q), ("self_attn.k_proj", kv), ("self_attn.v_proj", kv)]),
            Fused::Output => (q, vec![("self_attn.o_proj", h)]),
            Fused::GateUp => (h, vec![("mlp.gate_proj", f), ("mlp.up_proj", f)]),
            Fused::Down => (f, vec![("mlp.down_proj", h)]),
        }
    }

    /// Inputs and outputs of each of a layer's seven projections.
    pub(crate) fn projection_sizes(&self) -> impl Iterator<Item = (usize, usize)> {
        let fused = Fused::ALL.map(|fused| self.projections(fused));
        fused.into_iter().flat_map(|(inputs, parts)| parts.into_iter().map(move |(_, outputs)| (inputs, outputs)))
    }

    pub(crate) fn layer_parameters(&self) -> usize {
        self.layers * self.projection_sizes().map(|(inputs, outputs)| inputs * outputs).sum::<usize>()
    }

    /// For the check of the fast paths.
    pub fn widths(&self) -> Widths {
        Widths { heads: self.heads, hidden: self.hidden, feed_forward: self.feed_forward }
    }

    pub fn parameters(&self) -> usize {
        self.layer_parameters() + self.vocabulary * self.hidden * if self.tied { 1 } else { 2 }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use serde_json::json;

    pub fn llama_8b() -> Value {
        json!({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
            "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "torch_dtype": "bfloat16",
            "max_position_embeddings": 131072, "rope_theta": 500000.0, "rope_scaling": {"rope_type": "llama3",
            "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}})
    }

    #[test]
    fn llama3_scaling_is_read_in_both_spellings() {
        let (old, mut new) = (llama_8b(), llama_8b());
        new["rope_parameters"] = new["rope_scaling"].take();
        new["rope_parameters"]["rope_theta"] = new["rope_theta"].take();
        new["dtype"] = new["torch_dtype"].take();
        for config in [old, new] {
            let architecture = Architecture::from_json(&config).unwrap();
            assert!((architecture.frequencies.radians[32] / 5.24846e-4 - 1.0).abs() < 1e-5);
            assert!((architecture.frequencies.radians[63] / 3.06893e-7 - 1.0).abs() < 1e-5);
            assert!(architecture.saved_as_bf16);
            assert_eq!(architecture.parameters() / 1_000_000, 8029);
        }
    }

    #[test]
    fn a_silent_config_gets_its_familys_defaults() {
        let read = |family: &str| {
            let config = json!({"model_type": family, "num_hidden_layers": 5, "hidden_size": 64, "intermediate_size": 8,
                "num_attention_heads": 32, "vocab_size": 9, "max_position_embeddings": 99});
            Architecture::from_json(&config).unwrap()
        };
        let smollm3 = read("smollm3");
        assert!(smollm3.tied && smollm3.has_rope == [true, true, true, false, true]);
        assert_eq!(read("qwen3").heads.width, 128);
        assert_eq!(read("mistral").heads.kv, 8);
    }

    #[test]
    fn yarn_extends_the_positions() {
        let mut config = llama_8b();
        config["max_position_embeddings"] = json!(32_768);
        config["rope_scaling"] = json!({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768});
        assert_eq!(Architecture::from_json(&config).unwrap().max_positions, 131_072);
    }

    #[test]
    fn what_the_decoder_cannot_do_is_named() {
        for (key, value, cause) in [
            ("rope_scaling", json!({"type": "longrope"}), "longrope"),
            ("model_type", json!("mistral"), "sliding_window of 4096"),
            ("layer_types", json!(["sliding_attention"]), "sliding_attention"),
            ("partial_rotary_factor", json!(0.5), "partial_rotary_factor"),
            ("model_type", json!("gemma"), "gemma"),
            ("mlp_bias", json!(true), "mlp_bias"),
            ("num_attention_heads", json!(0), "size is 0"),
            ("num_key_value_heads", json!(5), "5 key heads"),
        ] {
            let mut config = llama_8b();
            config[key] = value;
            assert!(Architecture::from_json(&config).unwrap_err().to_string().contains(cause), "{key}");
        }
    }
}
