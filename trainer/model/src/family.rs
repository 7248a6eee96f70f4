//! What sets each family of models apart from Llama, and what transformers assumes where its config.json is silent.

use crate::layer::Norms;
use serde_json::{Value, json};
use stretch_kernels::NormSpan;

pub(crate) const FULL: &str = "full_attention";
pub(crate) const SLIDING: &str = "sliding_attention";
pub(crate) const LINEAR: &str = "linear_attention";

#[derive(Debug)]
pub(crate) struct Family {
    /// `model_type` in config.json.
    pub name: &'static str,
    /// That of the checkpoints which hold a vision tower too, and have the rest under `text_config`.
    pub name_with_vision: Option<&'static str>,
    /// Whether `AutoModelForCausalLM` takes the text model out of those, and so gives its modules other names.
    pub loads_without_vision: bool,
    /// The one type besides `FULL` that `layer_types` may have. Without that list, layers have this type.
    pub layer_type: &'static str,
    /// The key of a number N: without that list, the last of every N layers is `FULL`.
    pub full_interval: Option<&'static str>,
    /// If sliding layers have a plain RoPE of their own, the key of its theta.
    pub sliding_theta: Option<&'static str>,
    /// Whether `no_rope_layers` is read.
    pub skips_rope: bool,
    /// Whether `partial_rotary_factor` is read.
    pub has_partial_rope: bool,
    pub activation_key: &'static str,
    /// Keys that other families read, and that transformers ignores in this one.
    pub ignored_keys: &'static [&'static str],
    pub qkv_bias: bool,
    /// An RMSNorm of the queries and keys, before RoPE.
    pub head_norm: Option<NormSpan>,
    /// Whether q, k and v are one module, and gate and up another.
    pub has_fused_modules: bool,
    pub norms: Norms<&'static str>,
    /// Whether an RMSNorm multiplies by one plus its weight.
    pub norms_add_one: bool,
    /// Whether embeddings grow by the root of the hidden width, and scores shrink by that of `query_pre_attn_scalar`.
    pub has_own_scales: bool,
    pub defaults: fn() -> Value,
}

const LLAMA: Family = Family {
    name: "llama",
    name_with_vision: None,
    loads_without_vision: false,
    layer_type: FULL,
    full_interval: None,
    sliding_theta: None,
    skips_rope: false,
    has_partial_rope: false,
    activation_key: "hidden_act",
    ignored_keys: &[],
    qkv_bias: false,
    head_norm: None,
    has_fused_modules: false,
    norms: Norms {
        before_mixer: Some("input_layernorm"),
        after_mixer: None,
        before_feed_forward: Some("post_attention_layernorm"),
        after_feed_forward: None,
    },
    norms_add_one: false,
    has_own_scales: false,
    defaults: || json!({}),
};

const OLMO2: Family = Family {
    name: "olmo2",
    head_norm: Some(NormSpan::AllHeads),
    norms: Norms {
        before_mixer: None,
        after_mixer: Some("post_attention_layernorm"),
        before_feed_forward: None,
        after_feed_forward: Some("post_feedforward_layernorm"),
    },
    defaults: || json!({"rms_norm_eps": 1e-5}),
    ..LLAMA
};

pub(crate) static FAMILIES: &[Family] = &[
    LLAMA,
    Family {
        name: "mistral",
        layer_type: SLIDING,
        defaults: || json!({"sliding_window": 4096, "num_key_value_heads": 8}),
        ..LLAMA
    },
    Family { name: "qwen2", qkv_bias: true, ..LLAMA },
    Family {
        name: "qwen3",
        head_norm: Some(NormSpan::Head),
        defaults: || json!({"num_key_value_heads": 32, "head_dim": 128}),
        ..LLAMA
    },
    Family {
        name: "qwen3_5_text",
        name_with_vision: Some("qwen3_5"),
        loads_without_vision: true,
        layer_type: LINEAR,
        full_interval: Some("full_attention_interval"),
        has_partial_rope: true,
        head_norm: Some(NormSpan::GatedHead),
        norms_add_one: true,
        defaults: || {
            json!({"num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25,
                "full_attention_interval": 4, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
                "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4})
        },
        ..LLAMA
    },
    Family {
        name: "smollm3",
        skips_rope: true,
        defaults: || {
            json!({"no_rope_layer_interval": 4, "num_key_value_heads": 4, "rope_theta": 2e6,
                "tie_word_embeddings": true})
        },
        ..LLAMA
    },
    Family {
        name: "gemma3_text",
        name_with_vision: Some("gemma3"),
        layer_type: SLIDING,
        full_interval: Some("sliding_window_pattern"),
        sliding_theta: Some("rope_local_base_freq"),
        activation_key: "hidden_activation",
        head_norm: Some(NormSpan::Head),
        norms: Norms {
            before_mixer: Some("input_layernorm"),
            before_feed_forward: Some("pre_feedforward_layernorm"),
            ..OLMO2.norms
        },
        norms_add_one: true,
        has_own_scales: true,
        // The published configs leave out most sizes.
        defaults: || {
            json!({"vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
                "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131_072, "sliding_window": 4096,
                "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
                "tie_word_embeddings": true})
        },
        ..LLAMA
    },
    OLMO2,
    Family {
        name: "olmo3",
        layer_type: SLIDING,
        full_interval: Some("sliding_window_pattern"),
        sliding_theta: Some("rope_theta"),
        ignored_keys: &["sliding_window_pattern"],
        defaults: || json!({"rms_norm_eps": 1e-5, "sliding_window": 4096, "sliding_window_pattern": 4, "rope_theta": 5e5}),
        ..OLMO2
    },
    Family {
        name: "phi3",
        layer_type: SLIDING,
        has_partial_rope: true,
        ignored_keys: &["layer_types"],
        has_fused_modules: true,
        defaults: || json!({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}),
        ..LLAMA
    },
];

impl Family {
    pub fn named(name: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.name == name || family.name_with_vision == Some(name))
    }

    /// Whether a gate that comes with the queries scales attention's output.
    pub fn gates_attention(&self) -> bool {
        self.head_norm == Some(NormSpan::GatedHead)
    }
}
