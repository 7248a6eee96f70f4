//! `stretch generate`.

use super::model::{MachineArgs, ModelArgs};
use crate::{
    config::check_temperature,
    support::{exit::checking_input, output::Stdout},
};
use anyhow::Result;
use std::io::Write;
use stretch_domains::printable;
use stretch_model::{Chat, Cut, Request, Retain, Sampling, TemplateOptions, Workload};

#[derive(clap::Args)]
pub struct Generate {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    machine: MachineArgs,
    /// The user's message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// The system prompt [default: the chat template's own]
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Switch the chat template's thinking on [default: off, or as the run had it]
    #[arg(long)]
    thinking: bool,
    /// Lowered to what the model has room for
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    max_new_tokens: u32,
    /// 0 takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f64,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl Generate {
    pub fn run(&self) -> Result<()> {
        let config = self.machine.config()?;
        let (model, tokenizer) = self.model.open_with(|own| self.template(own))?;
        checking_input(|| check_temperature("--temperature", self.temperature))?;
        let prompt = checking_input(|| tokenizer.prompt(&Chat::new(&self.messages())))?;
        let room = model.architecture.max_positions.saturating_sub(prompt.len());
        let max_new_tokens = room.clamp(1, self.max_new_tokens as usize);
        let work = Workload { prompt_tokens: prompt.len(), new_tokens: max_new_tokens, ..Workload::default() };
        let policy = self.model.load(config, model, &tokenizer, work)?;

        let sampling = Sampling {
            cut: Cut::NONE,
            temperature: self.temperature as f32,
            max_new_tokens,
            stop_tokens: tokenizer.stop_tokens(),
            retain: Retain::Nothing,
        };
        let request = Request::new(prompt.clone(), vec![self.seed]);
        let traces = policy.sample(&[request], &sampling)?;
        for trace in traces.iter().flatten() {
            let reply = tokenizer.reply(&prompt, &trace.ids)?;
            writeln!(Stdout, "{}", printable(&reply))?;
            if !trace.stopped {
                log::info!("The reply was cut off at {max_new_tokens} tokens.");
            }
        }
        Ok(())
    }

    fn template(&self, own: TemplateOptions) -> TemplateOptions {
        if self.thinking { TemplateOptions { thinking: Some(true), ..own } } else { own }
    }

    /// Each is a role and its text.
    fn messages(&self) -> Vec<(&str, &str)> {
        let mut messages = Vec::new();
        if let Some(system) = &self.system {
            messages.push(("system", system.as_str()));
        }
        messages.push(("user", self.prompt.as_str()));
        messages
    }
}
