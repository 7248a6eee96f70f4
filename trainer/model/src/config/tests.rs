use crate::{Architecture, layer::Mixer};
use serde_json::{Value, json};

pub fn llama_8b() -> Value {
    json!({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
        "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "torch_dtype": "bfloat16",
        "max_position_embeddings": 131072, "rope_theta": 500000.0, "rope_scaling": {"rope_type": "llama3",
        "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}})
}

/// From the folder that the benchmarks use.
pub fn published(name: &str) -> Architecture {
    let folder = format!("{}/../../benches/shapes/{name}", env!("CARGO_MANIFEST_DIR"));
    Architecture::read(&crate::Source::locate(&folder).unwrap()).unwrap()
}

/// For each layer: `D` for a delta net, or the number of its RoPE, after a `w` if it has a window.
fn layers(architecture: &Architecture) -> Vec<String> {
    let described = |mixer: &Mixer| match mixer {
        Mixer::Attention { heads, rope } => {
            let window = if heads.window.is_some() { "w" } else { "" };
            format!("{window}{}", rope.map_or("-".into(), |rope| rope.to_string()))
        }
        Mixer::DeltaNet(_) => "D".into(),
    };
    architecture.layers.iter().map(described).collect()
}

#[test]
fn llama3_scaling_is_read_in_both_spellings() {
    let old = llama_8b();
    let mut new = llama_8b();
    new["rope_parameters"] = new["rope_scaling"].take();
    new["rope_parameters"]["rope_theta"] = new["rope_theta"].take();
    new["dtype"] = new["torch_dtype"].take();
    for config in [old, new] {
        let architecture = Architecture::from_json(&config).unwrap();
        assert!((architecture.ropes[0].radians[32] / 5.24846e-4 - 1.0).abs() < 1e-5);
        assert!((architecture.ropes[0].radians[63] / 3.06893e-7 - 1.0).abs() < 1e-5);
        assert!(architecture.saved_as_bf16);
        assert_eq!(architecture.parameters() / 1_000_000, 8029);
    }
}

#[test]
fn a_silent_config_gets_its_familys_defaults() {
    let read = |family: &str| {
        let config = json!({"model_type": family, "num_hidden_layers": 5, "hidden_size": 64, "intermediate_size": 8,
            "num_attention_heads": 32, "vocab_size": 9, "max_position_embeddings": 9999});
        Architecture::from_json(&config).unwrap()
    };
    assert!(read("smollm3").tied);
    assert_eq!(layers(&read("smollm3")), ["0", "0", "0", "-", "0"]);
    assert_eq!(layers(&read("mistral")), ["w0"; 5]);
    assert_eq!(layers(&read("phi3")), ["0"; 5]);
    assert_eq!(layers(&read("olmo3")), ["w1", "w1", "w1", "0", "w1"]);
    assert_eq!(layers(&read("qwen3_5_text")), ["D", "D", "D", "0", "D"]);
    assert_eq!(read("qwen3").heads.width, 128);
    assert_eq!(read("mistral").heads.kv, 8);
}

#[test]
fn a_key_that_transformers_ignores_in_a_family_changes_nothing() {
    for (family, key, value) in [
        ("mistral", "hidden_activation", json!("gelu_pytorch_tanh")),
        ("gemma3_text", "hidden_act", json!("silu")),
        ("gemma3_text", "hidden_activation", Value::Null),
        ("phi3", "layer_types", json!(["full_attention", "sliding_attention"])),
        ("olmo3", "sliding_window_pattern", json!(2)),
    ] {
        let mut config = json!({"model_type": family, "num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 8,
            "num_attention_heads": 32, "vocab_size": 9, "max_position_embeddings": 9999, "sliding_window": 19});
        let without = Architecture::from_json(&config).unwrap();
        config[key] = value;
        let with = Architecture::from_json(&config).unwrap();
        assert_eq!(layers(&with), layers(&without), "{key} in {family}");
        assert_eq!(with.activation, without.activation, "{key} in {family}");
    }
}

#[test]
fn published_configs_give_their_models() {
    // In millions, of the text model's matrices.
    let sizes =
        [("qwen3.5-0.8b", 751), ("qwen3.5-4b", 4204), ("qwen3.5-9b", 8952), ("gemma-3-4b", 3879), ("olmo-3-7b", 7297)];
    for (name, millions) in sizes {
        assert_eq!(published(name).parameters() / 1_000_000, millions, "{name}");
    }

    let gemma = published("gemma-3-4b");
    assert_eq!(layers(&gemma)[4..7], ["w1", "0", "w1"]);
    // Only its full layers are scaled, and each kind has its own theta.
    assert_eq!([gemma.ropes[0].radians[64], gemma.ropes[1].radians[64]], [1e-3 / 8.0, 1e-2]);
    let olmo = published("olmo-3-7b");
    assert!(olmo.ropes[0].amplitude > 1.2 && olmo.ropes[1].amplitude == 1.0);
    let phi = published("phi-4-mini");
    assert_eq!((phi.parameters() / 1_000_000, phi.ropes[0].width(), phi.short_context()), (3835, 96, Some(4096)));
    assert_eq!(phi.widths().heads.window, None);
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
    let long = json!({"type": "longrope", "original_max_position_embeddings": 9, "short_factor": [1.0]});
    for (changes, cause) in [
        (json!({"rope_scaling": {"type": "dynamic"}}), "dynamic"),
        (json!({"rope_scaling": long}), "short_factor must be 64 numbers"),
        (json!({"layer_types": ["sliding_attention"]}), "sliding_attention"),
        (json!({"layer_types": ["full_attention"]}), "no entry for layer 1"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"model_type": "phi3", "partial_rotary_factor": 0.01}), "whole pairs"),
        (json!({"model_type": "gemma2"}), "nearest that works is google/gemma-3-4b-it"),
        (json!({"model_type": "gemma3"}), "no text_config"),
        (json!({"model_type": "gemma3_text", "final_logit_softcapping": 30.0}), "final_logit_softcapping"),
        (json!({"model_type": "mistral", "sliding_window": 0}), "sliding_window"),
        (json!({"model_type": "qwen3_5_text", "linear_num_key_heads": 5}), "5 key heads"),
        (json!({"model_type": "qwen3_5_text", "full_attention_interval": 0}), "full_attention_interval"),
        (json!({"hidden_size": "64"}), "hidden_size must be"),
        (json!({"mlp_bias": true}), "mlp_bias"),
        (json!({"model_type": "phi3", "lm_head_bias": true}), "lm_head_bias"),
        (json!({"hidden_act": "relu"}), "relu"),
        (json!({"num_attention_heads": 0}), "size is 0"),
        (json!({"num_key_value_heads": 5}), "5 key heads"),
    ] {
        let mut config = llama_8b();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let refusal = Architecture::from_json(&config).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn experts_and_quantised_weights_are_refused_with_the_nearest_checkpoint() {
    let quantised = json!({"model_type": "qwen3", "quantization_config": {"quant_method": "fp8"}});
    for (name, config, ending) in [
        ("", json!({"model_type": "qwen3_5_moe", "text_config": {"num_experts": 256}}), "works is Qwen/Qwen3.5-9B"),
        (
            "",
            json!({"model_type": "qwen3_moe", "num_experts": 128}),
            "experts. The nearest that works is Qwen/Qwen3-8B",
        ),
        ("", json!({"model_type": "mixtral", "num_local_experts": 8}), "mistralai/Mistral-7B-Instruct-v0.3"),
        ("Qwen/Qwen3-4B-FP8", quantised.clone(), "such as Qwen/Qwen3-4B"),
        ("someone/Qwen3-4B-FP8", quantised, "such as Qwen/Qwen3-8B"),
        ("", json!({"model_type": "gemma3", "quantization": {"bits": 4}}), "such as google/gemma-3-4b-it"),
    ] {
        let refusal = Architecture::of_model(&config, name).unwrap_err().to_string();
        assert!(refusal.ends_with(ending), "{refusal}");
    }
}
