//! Reads config.json, as old and new versions of transformers write it.

mod refusal;
mod rope;
#[cfg(test)]
pub(crate) mod tests;

use crate::{
    Architecture,
    family::{FULL, Family, LINEAR, SLIDING},
    layer::Mixer,
    source::{Source, read_json},
};
use anyhow::{Context, Result, bail, ensure};
use rope::Rope;
use serde::Deserialize;
use serde_json::Value;
use stretch_kernels::{Activation, DeltaHeads, Heads};

/// Each of the model's sizes must be at most this, which keeps their products from overflowing.
const MAX_SIZE: usize = 1 << 20;
/// Of its layers, and of each of a delta net's sizes.
const MAX_COUNT: usize = 1024;

/// Of `Sizes`. serde's own error would not name the key.
const WHOLE_NUMBERS: [&str; 8] = [
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "max_position_embeddings",
    "sliding_window",
];

#[derive(Deserialize)]
struct Sizes {
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    sliding_window: Option<usize>,
    layer_types: Option<Vec<String>>,
    no_rope_layers: Option<Vec<u8>>,
}

/// The text model's config, with its family's defaults.
struct Config {
    family: &'static Family,
    json: Value,
    sizes: Sizes,
}

impl Config {
    fn new(whole: &Value, family: &'static Family, has_vision_tower: bool) -> Result<Self> {
        let mut json = (family.defaults)();
        let mut own = whole;
        if has_vision_tower {
            own = &whole["text_config"];
            if let Some(tied) = whole["tie_word_embeddings"].as_bool() {
                json["tie_word_embeddings"] = tied.into();
            }
        }
        for (key, value) in own.as_object().context("it has no text_config")? {
            // Some versions of transformers leave a null where they have moved a setting of RoPE's.
            // A null activation must not turn Gemma's into SiLU.
            let keeps_default = value.is_null() && (key.starts_with("rope_") || key == family.activation_key);
            if !keeps_default && !family.ignored_keys.contains(&key.as_str()) {
                json[key] = value.clone();
            }
        }
        refusal::check_features(&json, family)?;
        for key in WHOLE_NUMBERS {
            ensure!(
                json[key].is_null() || json[key].is_u64(),
                "{key} must be a whole number above 0, not {}",
                json[key]
            );
        }
        Ok(Self { family, sizes: Sizes::deserialize(&json)?, json })
    }

    fn count(&self, key: &str) -> Result<usize> {
        let count = self.json[key].as_u64().filter(|count| (1..=MAX_COUNT as u64).contains(count));
        Ok(count.with_context(|| format!("{key} must be from 1 to {MAX_COUNT}"))? as usize)
    }

    fn heads(&self) -> Result<Heads> {
        let Sizes { num_attention_heads: queries, hidden_size, intermediate_size, vocab_size, .. } = self.sizes;
        let kv = self.sizes.num_key_value_heads.unwrap_or(queries);
        let width = self.sizes.head_dim.unwrap_or(hidden_size / queries.max(1));
        let sizes = [hidden_size, intermediate_size, vocab_size, kv, queries.saturating_mul(width)];
        ensure!(sizes.iter().all(|size| (1..=MAX_SIZE).contains(size)), "a size is 0 or past the limit of {MAX_SIZE}");
        ensure!(
            queries % kv == 0 && width.is_multiple_of(2),
            "{queries} heads of width {width} cannot share {kv} key heads"
        );
        Ok(Heads::new(kv, queries / kv, width))
    }

    fn delta_heads(&self) -> Result<DeltaHeads> {
        let heads @ DeltaHeads { keys, values, taps, .. } = DeltaHeads {
            keys: self.count("linear_num_key_heads")?,
            values: self.count("linear_num_value_heads")?,
            key_width: self.count("linear_key_head_dim")?,
            value_width: self.count("linear_value_head_dim")?,
            taps: self.count("linear_conv_kernel_dim")?,
        };
        ensure!(values % keys == 0, "{values} linear value heads cannot share {keys} key heads");
        ensure!(taps > 1, "linear_conv_kernel_dim must be at least 2");
        ensure!(
            self.activation()? == Activation::SILU,
            "unsupported architecture: a delta net's hidden_act is not silu"
        );
        Ok(heads)
    }

    fn activation(&self) -> Result<Activation> {
        match self.json[self.family.activation_key].as_str().unwrap_or("silu") {
            "silu" => Ok(Activation::SILU),
            "gelu_pytorch_tanh" => Ok(Activation::GELU_TANH),
            other => bail!("unsupported architecture: its activation is {other}, not silu or gelu_pytorch_tanh"),
        }
    }

    /// Whether the layer is the last of a run, whose length `interval` is the key of.
    fn ends_a_run(&self, layer: usize, interval: &str) -> Result<bool> {
        Ok((layer + 1).is_multiple_of(self.count(interval)?))
    }

    fn layer_type(&self, layer: usize) -> Result<&str> {
        let usual = self.family.layer_type;
        let Some(listed) = &self.sizes.layer_types else {
            let is_full = self.family.full_interval.map(|key| self.ends_a_run(layer, key)).transpose()?;
            return Ok(if is_full == Some(true) { FULL } else { usual });
        };
        let own = listed.get(layer).with_context(|| format!("layer_types has no entry for layer {layer}"))?;
        ensure!(own == FULL || own == usual, "unsupported architecture: layer_types has {own}");
        Ok(own)
    }

    fn has_rope(&self, layer: usize) -> Result<bool> {
        match &self.sizes.no_rope_layers {
            _ if !self.family.skips_rope => Ok(true),
            // Despite the name, a 1 is a layer with RoPE.
            Some(listed) => {
                Ok(*listed.get(layer).with_context(|| format!("no_rope_layers has no entry for layer {layer}"))? != 0)
            }
            None => Ok(!self.ends_a_run(layer, "no_rope_layer_interval")?),
        }
    }

    /// That of full layers, and then any that sliding layers have.
    fn ropes(&self, heads: Heads) -> Result<Vec<Rope>> {
        let json = &self.json;
        let read = |table: &Value, theta: &Value| {
            Rope::read(table, json, theta.as_f64(), heads.width, self.sizes.max_position_embeddings)
        };
        let parameters = &json["rope_parameters"];
        let tables = [&json["rope_scaling"], &parameters[FULL], parameters];
        let of_full = tables.into_iter().find(|table| table.is_object()).unwrap_or(&Value::Null);
        let mut ropes = vec![read(of_full, &json["rope_theta"])?];
        if let Some(key) = self.family.sliding_theta {
            ropes.push(read(&parameters[SLIDING], parameters.get(key).unwrap_or(&json[key]))?);
            let has_long = ropes.iter().any(|rope| rope.frequencies.long.is_some());
            ensure!(!has_long, "unsupported architecture: longrope beside a second RoPE");
        }
        Ok(ropes)
    }

    fn mixer(&self, layer: usize, heads: Heads, positions: usize) -> Result<Mixer> {
        let layer_type = self.layer_type(layer)?;
        if layer_type == LINEAR {
            return Ok(Mixer::DeltaNet(self.delta_heads()?));
        }
        let slides = layer_type == SLIDING;
        let window = self.sizes.sliding_window.filter(|window| slides && *window < positions.min(i32::MAX as usize));
        ensure!(window != Some(0), "sliding_window must be at least 1");
        let rope = usize::from(slides && self.family.sliding_theta.is_some());
        Ok(Mixer::Attention { heads: heads.with_window(window), rope: self.has_rope(layer)?.then_some(rope) })
    }

    /// Of the embeddings, and of the queries.
    fn scales(&self, heads: Heads) -> Result<[f32; 2]> {
        if !self.family.has_own_scales {
            return Ok([1.0; 2]);
        }
        let scalar = self.json["query_pre_attn_scalar"].as_f64().filter(|scalar| *scalar > 0.0);
        let scalar = scalar.context("query_pre_attn_scalar must be above 0")?;
        Ok([self.sizes.hidden_size as f64, heads.width as f64 / scalar].map(|square| square.sqrt() as f32))
    }
}

impl Architecture {
    pub fn read(source: &Source) -> Result<Self> {
        let json = read_json(&source.required("config.json")?)?;
        Self::of_model(&json, &source.name()).with_context(|| format!("config.json of {}", source.name()))
    }

    #[cfg(test)]
    pub(crate) fn from_json(json: &Value) -> Result<Self> {
        Self::of_model(json, "")
    }

    fn of_model(json: &Value, name: &str) -> Result<Self> {
        let family = refusal::family_of(json, name)?;
        let has_vision_tower = json["model_type"] != family.name;
        let config = Config::new(json, family, has_vision_tower)?;
        let heads = config.heads()?;
        let ropes = config.ropes(heads)?;
        let max_positions = ropes[0].positions;
        let layers = (0..config.count("num_hidden_layers")?).map(|layer| config.mixer(layer, heads, max_positions));
        let [embedding_scale, query_scale] = config.scales(heads)?;
        let says_bf16 = |json: &Value| json["dtype"] == "bfloat16" || json["torch_dtype"] == "bfloat16";
        Ok(Self {
            family,
            layers: layers.collect::<Result<_>>()?,
            hidden: config.sizes.hidden_size,
            feed_forward: config.sizes.intermediate_size,
            heads,
            vocabulary: config.sizes.vocab_size,
            max_positions,
            activation: config.activation()?,
            norm_epsilon: config.sizes.rms_norm_eps.unwrap_or(1e-6),
            embedding_scale,
            query_scale,
            ropes: ropes.into_iter().map(|rope| rope.frequencies).collect(),
            tied: config.sizes.tie_word_embeddings.unwrap_or(false),
            saved_as_bf16: says_bf16(json) || says_bf16(&config.json),
            has_vision_tower,
        })
    }
}
