//! RoPE's frequencies: plain, or scaled linearly or as by Llama 3, YaRN or LongRoPE.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::f64::consts::TAU;
use stretch_kernels::Frequencies;

const USUAL_THETA: f64 = 1e4;

pub(super) struct Rope {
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

    fn list(&self, key: &str, length: usize) -> Result<Vec<f32>> {
        let list: Option<Vec<f32>> = Vec::deserialize(&self.0[key]).ok();
        let list = list.filter(|list| list.len() == length && list.iter().all(|number| *number > 0.0));
        list.with_context(|| format!("RoPE's {key} must be {length} numbers above 0"))
    }
}

/// Between the frequency itself, at `kept` = 1, and one that is `factor` times as slow.
fn slowed(frequency: f32, factor: f64, kept: f64) -> f32 {
    (f64::from(frequency) * (kept + (1.0 - kept) / factor)) as f32
}

impl Rope {
    /// `table` may be null. The rest of the `config` and `theta` serve where it is silent.
    pub fn read(
        table: &Value,
        config: &Value,
        theta: Option<f64>,
        head_width: usize,
        positions: usize,
    ) -> Result<Self> {
        let theta = table["rope_theta"].as_f64().or(theta).unwrap_or(USUAL_THETA);
        ensure!(theta > 1.0, "rope_theta must be above 1, not {theta}");
        let share = [table, config].iter().find_map(|json| json["partial_rotary_factor"].as_f64()).unwrap_or(1.0);
        let turned = (head_width as f64 * share) as usize;
        ensure!(
            (2..=head_width).contains(&turned) && turned.is_multiple_of(2),
            "a partial_rotary_factor of {share} does not give whole pairs of a head's {head_width} columns"
        );

        // In f32, as transformers computes them.
        let period = |pair: usize| (theta as f32).powf((2 * pair) as f32 / turned as f32);
        let periods: Vec<f32> = (0..turned / 2).map(period).collect();
        let plain =
            Self { frequencies: Frequencies::plain(periods.iter().map(|period| 1.0 / period).collect()), positions };
        let parameters = &Parameters(table);
        match table["rope_type"].as_str().or(table["type"].as_str()).unwrap_or("default") {
            "default" => Ok(plain),
            "linear" => plain.linear(parameters),
            "llama3" => plain.llama3(parameters),
            // The first Phi-3 configs gave LongRoPE the other two names.
            "longrope" | "su" | "yarn" if !table["short_factor"].is_null() => plain.long(parameters, config, &periods),
            "yarn" => plain.yarn(parameters, theta),
            "longrope" => bail!("RoPE scaling of type longrope lacks short_factor"),
            other => bail!(
                "unsupported architecture: RoPE scaling of type `{other}`; supported: default, linear, llama3, yarn, longrope"
            ),
        }
    }

    fn linear(mut self, parameters: &Parameters) -> Result<Self> {
        let factor = parameters.required("factor")? as f32;
        self.frequencies.radians.iter_mut().for_each(|frequency| *frequency /= factor);
        Ok(self)
    }

    /// Each pair has a factor for sequences that fit the original context, and one for longer ones.
    fn long(self, parameters: &Parameters, config: &Value, periods: &[f32]) -> Result<Self> {
        const CONTEXT: &str = "original_max_position_embeddings";
        let context = Parameters(config).optional(CONTEXT).map_or_else(|| parameters.required(CONTEXT), Ok)?;
        ensure!((2.0..f64::from(1 << 24)).contains(&context), "{CONTEXT} is {context}");
        let radians = |key: &str| {
            let factors = parameters.list(key, periods.len())?;
            anyhow::Ok(factors.iter().zip(periods).map(|(factor, period)| 1.0 / (factor * period)).collect())
        };
        let factor = parameters.optional("factor").unwrap_or(self.positions as f64 / context);
        let sharpening = (1.0 + factor.max(1.0).ln() / context.ln()).sqrt();
        let frequencies = Frequencies {
            radians: radians("short_factor")?,
            amplitude: parameters.optional("attention_factor").unwrap_or(sharpening) as f32,
            long: Some((context as u32, radians("long_factor")?)),
        };
        Ok(Self { frequencies, ..self })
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
