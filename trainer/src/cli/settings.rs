//! The flags that choose a run's settings, for `train`, `probe` and `fetch`.

use crate::{
    config::{Device, Layers, ablation_names},
    task::migration::stored_settings,
};
use anyhow::Result;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct SettingArgs {
    /// The task: or (operations research), negotiation, math, code, or your own FILE.py
    #[arg(long, required_unless_present_any = ["stored", "config"])]
    domain: Option<String>,
    /// qwen2.5-7b, qwen3-0.6b, qwen3-4b, qwen3-8b, llama-3.1-8b, smollm2-135m, smollm2-360m, smollm3-3b, a hub id or a folder [default: qwen2.5-7b on a GPU, else smollm2-135m]
    #[arg(long, value_name = "NAME|HUB_ID|DIR")]
    backbone: Option<String>,
    /// A PEFT adapter to start from, in place of a warm-up
    #[arg(long, value_name = "DIR")]
    adapter: Option<String>,
    /// Problems or listings to build on: a name from `stretch data --list`, or a path
    #[arg(long, value_name = "NAME|PATH")]
    contexts: Option<String>,
    #[arg(long, value_name = "NAME", help = ablation_names().join(", "))]
    ablation: Option<String>,
    /// A TOML file of settings; may be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// One setting, such as stretch.n=4; may be repeated. `train --dry-run` lists them all
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The length of the run, which fixes its schedule
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    steps: Option<u32>,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    seed: Option<i64>,
    /// cpu, cuda or cuda:N [default: a GPU if there is one]
    #[arg(long)]
    pub device: Option<Device>,
}

impl SettingArgs {
    /// The flags, over the settings of the `stored` run if there is one.
    pub fn layers(&self, stored: Option<&Path>) -> Result<Layers> {
        let mut layers = stored.map_or(Ok(Layers::default()), stored_settings)?;
        layers.add_arguments(&self.config, &self.set)?;
        let device = self.device.map(String::from);
        let texts = [
            ("domain", &self.domain),
            ("backbone", &self.backbone),
            ("adapter", &self.adapter),
            ("contexts", &self.contexts),
            ("ablation", &self.ablation),
            ("device", &device),
        ];
        for (key, text) in texts {
            if let Some(text) = text {
                layers.set(key, text.as_str());
            }
        }
        if let Some(steps) = self.steps {
            layers.set("steps", steps);
        }
        if let Some(seed) = self.seed {
            layers.set("seed", seed);
        }
        Ok(layers)
    }
}
