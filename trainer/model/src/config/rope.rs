//! RoPE's frequencies: plain, or scaled as by Llama 3 or YaRN.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::f64::consts::TAU;
use stretch_kernels::Frequencies;

pub(crate) struct Rope {
    pub frequencies: Frequencies,
    /// The positions that the model can take, which YaRN may extend.
    pub positions: usize,
}

/// `rope_scaling` in old configs, and `rope_parameters` in new ones.
struct Parameters<'a>(&'a Value);

impl Parameters<'_> {
    fn optional(&self, key: &str) -> Option<f64> {
        self.0[key].as_f64().filter(|number| *number > 0.0)
    }

    fn required(&self, key: &str) -> Result<f64> {
        self.optional(key).with_context(|| format!("RoPE scaling lacks {key}"))
    }
}

/// Between the frequency itself, at `kept` = 1, and one that is `factor` times as slow.
fn slowed(frequency: f32, factor: f64, kept: f64) -> f32 {
    (f64::from(frequency) * (kept + (1.0 - kept) / factor)) as f32
}

impl Rope {
    pub fn read(config: &Value, head_width: usize, default_theta: f64, positions: usize) -> Result<Self> {
        let table = &config[if config["rope_scaling"].is_object() { "rope_scaling" } else { "rope_parameters" }];
        let number = |key: &str| table[key].as_f64().or(config[key].as_f64());
        ensure!(
            number("partial_rotary_factor").is_none_or(|share| share == 1.0),
            "unsupported architecture: partial_rotary_factor is set"
        );
        let theta = number("rope_theta").unwrap_or(default_theta);
        ensure!(theta > 1.0, "rope_theta must be above 1, not {theta}");

        // In f32, as transformers computes them.
        let frequency = |pair: usize| 1.0 / (theta as f32).powf((2 * pair) as f32 / head_width as f32);
        let radians = (0..head_width / 2).map(frequency).collect();
        let plain = Self { frequencies: Frequencies { radians, amplitude: 1.0 }, positions };
        match table["rope_type"].as_str().or(table["type"].as_str()).unwrap_or("default") {
            "default" => Ok(plain),
            "llama3" => plain.llama3(&Parameters(table)),
            "yarn" => plain.yarn(&Parameters(table), theta),
            other => {
                bail!("unsupported architecture: RoPE scaling of type `{other}`; supported: default, llama3, yarn")
            }
        }
    }

    /// Waves that turn fewer than `low` times in the original context are slowed; more than `high`, kept.
    fn llama3(mut self, parameters: &Parameters) -> Result<Self> {
        let factor = parameters.required("factor")?;
        let low = parameters.required("low_freq_factor")?;
        let high = parameters.required("high_freq_factor")?;
        let context = parameters.required("original_max_position_embeddings")?;
        for frequency in &mut self.frequencies.radians {
            let turns = context * f64::from(*frequency) / TAU;
            *frequency = slowed(*frequency, factor, ((turns - low) / (high - low)).clamp(0.0, 1.0));
        }
        Ok(self)
    }

    /// Like Llama 3's, but the blend is linear in the pair's index, and attention is sharpened to make up for it.
    fn yarn(mut self, parameters: &Parameters, theta: f64) -> Result<Self> {
        let context = parameters.optional("original_max_position_embeddings").unwrap_or(self.positions as f64);
        let factor = parameters.optional("factor").unwrap_or(self.positions as f64 / context);
        let pairs = self.frequencies.radians.len() as f64;
        let pair_that_turns = |turns: f64| pairs * (context / (turns * TAU)).ln() / theta.ln();
        let mut last_kept = pair_that_turns(parameters.optional("beta_fast").unwrap_or(32.0));
        let mut first_slowed = pair_that_turns(parameters.optional("beta_slow").unwrap_or(1.0));
        if parameters.0["truncate"] != false {
            last_kept = last_kept.floor();
            first_slowed = first_slowed.ceil();
        }
        let last_kept = last_kept.max(0.0);
        let span = first_slowed.min(2.0 * pairs - 1.0) - last_kept;
        let span = if span == 0.0 { 1e-3 } else { span };
        for (pair, frequency) in self.frequencies.radians.iter_mut().enumerate() {
            *frequency = slowed(*frequency, factor, 1.0 - ((pair as f64 - last_kept) / span).clamp(0.0, 1.0));
        }

        let sharpening = |strength: f64| 1.0 + 0.1 * strength * factor.max(1.0).ln();
        let usual = match (parameters.optional("mscale"), parameters.optional("mscale_all_dim")) {
            (Some(own), Some(of_all)) => sharpening(own) / sharpening(of_all),
            _ => sharpening(1.0),
        };
        self.frequencies.amplitude = parameters.optional("attention_factor").unwrap_or(usual) as f32;
        // Qwen's configs turn YaRN on and leave max_position_embeddings as it was.
        self.positions = self.positions.max((context * factor) as usize);
        Ok(self)
    }
}
