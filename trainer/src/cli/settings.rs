//! The flags that choose a run's settings, for `train`, `probe` and `fetch`.

use crate::{
    config::{Device, Layers, ablation_names},
    task::migration::stored_settings,
};
use anyhow::Result;
use std::path::{Path, PathBuf};
use stretch_domains::data::read_text;

#[derive(clap::Args)]
pub struct SettingArgs {
    /// The task: or (operations research), negotiation, math, code, or your own FILE.py
    #[arg(long, required_unless_present_any = ["stored", "config"])]
    domain: Option<String>,
    /// qwen2.5-7b, qwen3-0.6b, qwen3-4b, qwen3-8b, qwen3.5-0.8b, qwen3.5-4b, qwen3.5-9b, gemma-3-4b, olmo-3-7b, phi-4-mini, llama-3.1-8b, smollm2-135m, smollm2-360m, smollm3-3b, a hub id or a folder [default: qwen2.5-7b on a GPU, else smollm2-135m]
    #[arg(long, value_name = "NAME|HUB_ID|DIR")]
    backbone: Option<String>,
    /// A PEFT adapter to start from, in place of a warm-up
    #[arg(long, value_name = "DIR")]
    adapter: Option<String>,
    /// Problems or listings to build on: a name from `stretch data --list`, or a path
    #[arg(long, value_name = "NAME|PATH")]
    contexts: Option<String>,
    /// A set to be scored on before, during and after training: a name from `stretch data --list`, or a path; may be repeated
    #[arg(long, value_name = "NAME|PATH")]
    eval_data: Vec<String>,
    /// A Jinja file, in place of the model's own chat template
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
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
        self.layers_with(stored, &Layers::default())
    }

    /// `own` has the settings of a command's own flags.
    pub fn layers_with(&self, stored: Option<&Path>, own: &Layers) -> Result<Layers> {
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
        if let Some(file) = &self.chat_template {
            layers.set("sampling.chat_template", read_text(file)?);
        }
        layers.add_layers(own);
        self.add_eval_data(&mut layers);
        Ok(layers)
    }

    /// Plain GRPO has no held-out problems of its own, so its first set is taken for those.
    fn add_eval_data(&self, layers: &mut Layers) {
        let mut sets = self.eval_data.clone();
        if layers.holds("domain", "grpo") && !sets.is_empty() {
            layers.set("grpo.eval_data", sets.remove(0));
        }
        if !sets.is_empty() {
            layers.set("benchmarks.sets", sets);
        }
    }
}
