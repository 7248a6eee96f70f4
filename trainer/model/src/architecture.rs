//! A model's shape, from config.json as old and new versions of transformers write it.

use crate::source::{Source, read_json};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::f64::consts::TAU;
use stretch_kernels::Heads;

/// Each of the model's sizes must be at most this, which keeps their products from overflowing.
const MAX_SIZE: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Architecture {
    pub(crate) layers: usize,
    pub(crate) hidden: usize,
    pub(crate) feed_forward: usize,
    pub(crate) heads: Heads,
    /// Rows of the embedding and the head, which may be more than the tokenizer has tokens.
    pub vocabulary: usize,
    pub max_positions: usize,
    pub(crate) norm_epsilon: f32,
    pub(crate) frequencies: Vec<f32>,
    pub(crate) qkv_bias: bool,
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
    #[serde(default)]
    tie_word_embeddings: bool,
}

impl Architecture {
    pub fn read(source: &Source) -> Result<Self> {
        let json = read_json(&source.required("config.json")?)?;
        Self::from_json(&json).with_context(|| format!("config.json of {}", source.name()))
    }

    pub(crate) fn from_json(json: &Value) -> Result<Self> {
        let family = json["model_type"].as_str().unwrap_or("missing");
        ensure!(matches!(family, "qwen2" | "llama"), "unsupported architecture `{family}`; supported: qwen2, llama");
        for feature in ["use_sliding_window", "attention_bias", "mlp_bias", "quantization_config"] {
            ensure!(
                matches!(json[feature], Value::Null | Value::Bool(false)),
                "unsupported architecture: {feature} is set"
            );
        }
        let activation = json["hidden_act"].as_str().unwrap_or("silu");
        ensure!(activation == "silu", "unsupported architecture: hidden_act is {activation}, not silu");

        let config = Config::deserialize(json)?;
        let (queries, hidden) = (config.num_attention_heads, config.hidden_size);
        let kv = config.num_key_value_heads.unwrap_or(queries);
        let width = config.head_dim.unwrap_or(hidden / queries.max(1));
        let (layers, feed_forward, vocabulary) =
            (config.num_hidden_layers, config.intermediate_size, config.vocab_size);
        let sizes = [hidden, feed_forward, vocabulary, kv, queries.saturating_mul(width), layers.saturating_mul(1024)];
        ensure!(
            sizes.iter().all(|size| (1..=MAX_SIZE).contains(size)),
            "a size is 0 or past the limit ({MAX_SIZE}; 1024 layers)"
        );
        ensure!(queries % kv == 0 && width % 2 == 0, "{queries} heads of width {width} cannot share {kv} key heads");
        Ok(Self {
            layers,
            hidden,
            feed_forward,
            heads: Heads { kv, group: queries / kv, width },
            vocabulary,
            max_positions: config.max_position_embeddings,
            norm_epsilon: config.rms_norm_eps.unwrap_or(1e-6),
            frequencies: frequencies(json, width)?,
            qkv_bias: family == "qwen2",
            tied: config.tie_word_embeddings,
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

    pub fn parameters(&self) -> usize {
        self.layer_parameters() + self.vocabulary * self.hidden * if self.tied { 1 } else { 2 }
    }
}

fn frequencies(json: &Value, width: usize) -> Result<Vec<f32>> {
    let rope = if json["rope_scaling"].is_object() { &json["rope_scaling"] } else { &json["rope_parameters"] };
    let theta = rope["rope_theta"].as_f64().or(json["rope_theta"].as_f64()).unwrap_or(10_000.0);
    let number =
        |key: &str| rope[key].as_f64().filter(|x| *x > 0.0).with_context(|| format!("RoPE scaling lacks {key}"));
    // In f32, as transformers computes them.
    let plain = (0..width / 2).map(|i| 1.0 / (theta as f32).powf((2 * i) as f32 / width as f32));
    match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
        "default" => Ok(plain.collect()),
        "llama3" => {
            let (factor, low, high) = (number("factor")?, number("low_freq_factor")?, number("high_freq_factor")?);
            let context = number("original_max_position_embeddings")?;
            // Waves that turn fewer than `low` times in the original context are slowed; more than `high`, kept.
            let scaled = |frequency: f64| {
                let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                (frequency * (kept + (1.0 - kept) / factor)) as f32
            };
            Ok(plain.map(f64::from).map(scaled).collect())
        }
        other => bail!("unsupported architecture: RoPE scaling of type `{other}`; supported: default, llama3"),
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
            assert!((architecture.frequencies[32] / 5.24846e-4 - 1.0).abs() < 1e-5);
            assert!((architecture.frequencies[63] / 3.06893e-7 - 1.0).abs() < 1e-5);
            assert!(architecture.saved_as_bf16);
            assert_eq!(architecture.parameters() / 1_000_000, 8029);
        }
    }

    #[test]
    fn what_the_decoder_cannot_do_is_named() {
        for (key, value, cause) in [
            ("rope_scaling", json!({"type": "yarn"}), "yarn"),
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
