//! The models that the decoder cannot run, and what to take in their place.

use crate::family::{FAMILIES, Family};
use anyhow::{Result, bail, ensure};
use serde_json::Value;

/// The first whose word is in a `model_type` is the nearest to it.
const NEAREST: [(&str, &str); 11] = [
    ("qwen2", "Qwen/Qwen2.5-7B-Instruct"),
    ("qwen3_5", "Qwen/Qwen3.5-9B"),
    ("qwen3_next", "Qwen/Qwen3.5-9B"),
    ("qwen3", "Qwen/Qwen3-8B"),
    ("gemma", "google/gemma-3-4b-it"),
    ("olmo2", "allenai/OLMo-2-1124-7B-Instruct"),
    ("olmo", "allenai/Olmo-3-7B-Instruct"),
    ("phi", "microsoft/Phi-4-mini-instruct"),
    ("tral", "mistralai/Mistral-7B-Instruct-v0.3"),
    ("smollm", "HuggingFaceTB/SmolLM3-3B"),
    ("llama", "meta-llama/Llama-3.1-8B-Instruct"),
];
const WITHOUT_KIN: &str = "Qwen/Qwen3.5-9B";

const EXPERT_COUNTS: [&str; 4] = ["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"];
/// transformers' key, and MLX's.
const QUANTISATIONS: [&str; 2] = ["quantization_config", "quantization"];
/// How publishers end the names of their own quantised copies.
const QUANTISED_ENDINGS: [&str; 4] = ["-FP8", "-AWQ", "-GPTQ-Int4", "-GPTQ-Int8"];

const UNSUPPORTED_FEATURES: [&str; 7] = [
    "use_sliding_window",
    "attention_bias",
    "mlp_bias",
    "lm_head_bias",
    "use_bidirectional_attention",
    "attn_logit_softcapping",
    "final_logit_softcapping",
];

fn nearest(model_type: &str) -> &'static str {
    NEAREST.iter().find(|(word, _)| model_type.contains(word)).map_or(WITHOUT_KIN, |(_, checkpoint)| checkpoint)
}

fn is_set(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

/// `name` is the model's hub id or folder.
pub(super) fn family_of(json: &Value, name: &str) -> Result<&'static Family> {
    let model_type = json["model_type"].as_str().unwrap_or("missing");
    let nearest = nearest(model_type);
    let values = |keys: &'static [&str]| keys.iter().flat_map(|key| [&json[key], &json["text_config"][key]]);
    let Some(family) = Family::named(model_type) else {
        ensure!(
            !model_type.contains("moe") && !values(&EXPERT_COUNTS).any(|count| count.as_u64() > Some(1)),
            "unsupported architecture `{model_type}`: it is a mixture of experts. The nearest that works is {nearest}"
        );
        let supported: Vec<_> = FAMILIES.iter().map(|family| family.name_with_vision.unwrap_or(family.name)).collect();
        let supported = supported.join(", ");
        bail!("unsupported architecture `{model_type}`; supported: {supported}. The nearest that works is {nearest}");
    };
    let is_publishers = name.split('/').next() == nearest.split('/').next();
    let original = QUANTISED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).filter(|_| is_publishers);
    ensure!(
        !values(&QUANTISATIONS).any(is_set),
        "unsupported architecture: its config says that its weights are quantised. Take ones that are not, such as {}",
        original.unwrap_or(nearest)
    );
    Ok(family)
}

pub(super) fn check_features(text_config: &Value, family: &Family) -> Result<()> {
    for feature in UNSUPPORTED_FEATURES {
        ensure!(!is_set(&text_config[feature]), "unsupported architecture: {feature} is set");
    }
    let tables = [text_config, &text_config["rope_parameters"], &text_config["rope_scaling"]];
    let is_partial = |table: &Value| table["partial_rotary_factor"].as_f64().is_some_and(|share| share != 1.0);
    ensure!(
        family.has_partial_rope || !tables.into_iter().any(is_partial),
        "unsupported architecture: partial_rotary_factor is set"
    );
    Ok(())
}
