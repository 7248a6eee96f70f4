//! What sets each family of models apart, and what transformers assumes where its config.json is silent.

use anyhow::{Context, Result};

#[derive(Debug)]
pub(crate) struct Family {
    /// `model_type` in config.json.
    pub name: &'static str,
    pub qkv_bias: bool,
    /// An RMSNorm on each query head and key head, before RoPE.
    pub head_norm: bool,
    /// If set, `no_rope_layers` is read, and by default the last of every so many layers has no RoPE.
    pub no_rope_interval: Option<usize>,
    /// If set, `sliding_window` applies without `use_sliding_window`, and this is its default.
    pub sliding_window: Option<usize>,
    /// `None` is one for each query head.
    pub kv_heads: Option<usize>,
    /// `None` divides the hidden width among the heads.
    pub head_width: Option<usize>,
    pub rope_theta: f64,
    pub tied: bool,
}

const LLAMA: Family = Family {
    name: "llama",
    qkv_bias: false,
    head_norm: false,
    no_rope_interval: None,
    sliding_window: None,
    kv_heads: None,
    head_width: None,
    rope_theta: 1e4,
    tied: false,
};

static FAMILIES: [Family; 5] = [
    LLAMA,
    Family { name: "mistral", sliding_window: Some(4096), kv_heads: Some(8), ..LLAMA },
    Family { name: "qwen2", qkv_bias: true, ..LLAMA },
    Family { name: "qwen3", head_norm: true, kv_heads: Some(32), head_width: Some(128), ..LLAMA },
    Family { name: "smollm3", no_rope_interval: Some(4), kv_heads: Some(4), rope_theta: 2e6, tied: true, ..LLAMA },
];

impl Family {
    pub fn named(name: &str) -> Result<&'static Self> {
        FAMILIES.iter().find(|family| family.name == name).with_context(|| {
            let supported = FAMILIES.each_ref().map(|family| family.name);
            format!("unsupported architecture `{name}`; supported: {}", supported.join(", "))
        })
    }
}
