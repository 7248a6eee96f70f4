//! The README.md of an export: what it was trained from, how, and the prompts that it expects.

use crate::{
    config::{Config, DomainName},
    run_folder::Summary,
    task::{Task, with_domain},
};
use anyhow::Result;
use serde_json::json;
use std::{fmt::Write, path::Path};
use stretch_domains::{Domain, Message};
use toml::Table;

/// Besides the domain's own. The others say how the run was carried out, and may name private servers.
const TABLES: [&str; 7] = ["stretch", "optim", "lora", "replay", "warmup", "sampling", "eval"];

/// The fence is longer than any within the text.
fn fenced(language: &str, text: &str) -> String {
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2));
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

/// An example of each role's prompt; empty where there is none.
fn prompts(domain: &impl Domain) -> Result<[Vec<Message>; 2]> {
    let learner = domain.heldout(1)?.pop().map(|question| question.prompt).unwrap_or_default();
    Ok([learner, domain.scaffolder_prompt(&domain.context(0, Some(0), 0)?)])
}

fn describe_prompts(config: &Config, run: &Path) -> Result<String> {
    let examples = Task::new(config, Some(run)).and_then(|(task, _)| with_domain!(&task, |domain| prompts(domain)));
    let mut examples = examples.unwrap_or_else(|error| {
        log::warn!("warning: the model card has no example prompts: {error:#}");
        Default::default()
    });
    if config.stretch.has_own_adapter() {
        examples[1].clear();
    }
    let mut text = String::from(
        "It was trained on these prompts, in the base model's chat template, and needs them as they are.\n",
    );
    if examples.iter().flatten().any(|message| message.role == Message::PREFILL) {
        text += "A `prefill` is the start of the reply, which the model continues.\n";
    }
    if let DomainName::File(_) = config.domain {
        text += "`learner_prompt` and `scaffolder_prompt` in domain.py write them.\n";
    }
    for (role, chat) in ["To solve a problem", "To write a problem"].into_iter().zip(examples) {
        if !chat.is_empty() {
            write!(text, "\n### {role}\n\n{}\n", fenced("json", &serde_json::to_string_pretty(&chat)?))?;
        }
    }
    Ok(text)
}

pub fn write(config: &Config, run: &Path, merged: bool) -> Result<String> {
    let (base, task, mut card) = (json!(config.backbone), config.domain.name(), String::new());
    let (library, what, loader) = match merged {
        true => ("transformers", "A model with a LoRA adapter merged in", "AutoModelForCausalLM"),
        false => ("peft", "A LoRA adapter", "AutoPeftModelForCausalLM"),
    };
    writeln!(
        card,
        "---\nbase_model: {base}\nlibrary_name: {library}\npipeline_tag: text-generation\ntags: [stretch]\n---\n"
    )?;
    writeln!(card, "# {what}\n\nstretch {} trained it for the task `{task}`.", env!("CARGO_PKG_VERSION"))?;
    writeln!(card, "Its base model is {base}, whose licence applies.\n")?;
    let example = format!(
        "from {library} import {loader}\nfrom transformers import AutoTokenizer\n\n\
         model = {loader}.from_pretrained(\"THIS_FOLDER\")\ntokenizer = AutoTokenizer.from_pretrained({base})"
    );
    writeln!(
        card,
        "{}\n\n## Prompts\n\n{}\n## Training\n",
        fenced("python", &example),
        describe_prompts(config, run)?
    )?;
    if let Some(Summary { steps, generated_tokens, heldout, .. }) = Summary::read(run)? {
        writeln!(card, "{steps} steps, and {generated_tokens} generated tokens.\n")?;
        writeln!(card, "| The run's own held-out problems | Accuracy |\n|---|---|")?;
        for (when, accuracy) in heldout.described() {
            writeln!(card, "| {when} | {accuracy} |")?;
        }
    }
    let own = if let DomainName::File(_) = config.domain { "custom" } else { &task };
    let mut settings = Table::try_from(config)?;
    for key in ["domain", "contexts", "adapter"] {
        let name = settings[key].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        settings[key] = name.into();
    }
    settings.retain(|key, value| !value.is_table() || key == own || TABLES.contains(&key));
    writeln!(card, "\n{}", fenced("toml", &toml::to_string(&settings)?))?;
    Ok(card)
}
