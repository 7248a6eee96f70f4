//! The README.md of an export: what it was trained from, how, and the prompts that it expects.

use crate::{
    config::{Asking, Config, Scaffolder},
    store::summary::Summary,
    task::{domain::Task, paths::public_settings, plain::prompt_form},
};
use anyhow::Result;
use serde_json::json;
use std::{fmt::Write, path::Path};
use stretch_domains::{Ask, Domain, Prompt, Reader};

#[derive(Clone, Copy, PartialEq)]
pub enum Exported {
    Adapter,
    MergedModel,
}

/// `step` is that of the adapter, if it may not be the run's last. `revision` is the commit of a base model from the hub.
pub fn write(
    config: &Config,
    run: &Path,
    exported: Exported,
    step: Option<usize>,
    revision: Option<String>,
    stop_tokens: &[u32],
) -> Result<String> {
    let introduction = introduction(config, exported, revision, stop_tokens)?;
    let prompts = describe_prompts(config, run)?;
    let results = results(config, run, step)?;
    let settings = fenced("toml", &toml::to_string(&public_settings(config)?)?);
    Ok(format!("{introduction}\n## Prompts\n\n{prompts}\n## Training\n\n{results}\n{settings}\n"))
}

/// The fence is longer than any within the text.
fn fenced(language: &str, text: &str) -> String {
    let longest_within = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat((longest_within + 1).max(3));
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

fn introduction(config: &Config, exported: Exported, revision: Option<String>, stop_tokens: &[u32]) -> Result<String> {
    // A folder's path means nothing to a reader, and may be private.
    let hub_id = (!Path::new(&config.backbone).is_absolute()).then(|| json!(config.backbone));
    let task = config.domain.name();
    let (library, title, loader) = match exported {
        Exported::MergedModel => ("transformers", "A model with a LoRA adapter merged in", "AutoModelForCausalLM"),
        Exported::Adapter => ("peft", "A LoRA adapter", "AutoPeftModelForCausalLM"),
    };
    let mut example = format!(
        "from {library} import {loader}\nfrom transformers import AutoTokenizer\n\n\
         model = {loader}.from_pretrained(\"THIS_FOLDER\")\ntokenizer = AutoTokenizer.from_pretrained(\"THIS_FOLDER\")"
    );
    // PEFT takes the base model's generation config, which may lack some of them.
    if matches!(exported, Exported::Adapter) {
        write!(example, "\nmodel.generation_config.eos_token_id = {stop_tokens:?}")?;
    }
    let mut text = String::new();
    writeln!(text, "---")?;
    if let Some(id) = &hub_id {
        writeln!(text, "base_model: {id}")?;
    }
    writeln!(text, "library_name: {library}")?;
    writeln!(text, "pipeline_tag: text-generation\ntags: [stretch]\n---\n")?;
    writeln!(text, "# {title}\n\nstretch {} trained it for the task `{task}`.", env!("CARGO_PKG_VERSION"))?;
    match hub_id.zip(revision) {
        Some((id, commit)) => writeln!(text, "Its base model is {id} at commit {commit}, whose licence applies.\n")?,
        None => writeln!(text, "Its base model was read from a folder, and that model's licence applies.\n")?,
    }
    writeln!(text, "{}", fenced("python", &example))?;
    Ok(text)
}

fn scaffolder_prompt(config: &Config, domain: &dyn Domain) -> Result<Prompt> {
    // A given context has no prompt without its base model, and a built-in one is asked in the same way.
    let built_in = if domain.modeller().is_some() { domain.trial(0, 0)? } else { None };
    let context = built_in.map_or_else(|| domain.context(0, Some(0), 0), |trial| Ok(trial.context))?;
    for kind in domain.kinds().into_iter().filter(|_| config.curriculum.ask != Asking::Nothing) {
        if let Some(asking) = context.asking_prompt(&Ask(kind), Reader::Policy, 0)? {
            return Ok(asking);
        }
    }
    Ok(context.prompt(Reader::Policy))
}

/// An example for each role that the export has, with its heading.
fn example_prompts(config: &Config, run: &Path) -> Result<Vec<(&'static str, Prompt)>> {
    let (task, _) = Task::new(config, Some(run))?;
    let solving = match &task {
        Task::Plain(plain, _) => Some(prompt_form(config, plain)?),
        _ => task.problems().heldout(1)?.pop().map(|asked| asked.prompt),
    };
    let mut prompts = Vec::from_iter(solving.map(|prompt| ("To solve a problem", prompt)));
    let is_learner_alone = config.stretch.has_own_adapter() || config.stretch.scaffolder == Scaffolder::None;
    if let Some(domain) = task.domain().filter(|_| !is_learner_alone) {
        prompts.push(("To write a problem", scaffolder_prompt(config, domain)?));
    }
    prompts.retain(|(_, prompt)| !prompt.is_empty());
    Ok(prompts)
}

fn describe_prompts(config: &Config, run: &Path) -> Result<String> {
    let prompts = example_prompts(config, run).unwrap_or_else(|error| {
        log::warn!("warning: the model card has no example prompts: {error:#}");
        Vec::new()
    });
    let mut text = String::new();
    writeln!(text, "It was trained on these prompts, in this folder's chat template, and needs them in that form.")?;
    for (heading, prompt) in prompts {
        writeln!(text, "\n### {heading}\n")?;
        if prompt.is_raw {
            writeln!(text, "This text is given with no chat template.\n\n{}", fenced("text", prompt.last_text()))?;
            continue;
        }
        writeln!(text, "{}", fenced("json", &serde_json::to_string_pretty(&prompt.to_chat())?))?;
        if prompt.prefill.is_some() {
            writeln!(text, "\nThe last message is a prefill: the start of the reply, which the model continues.")?;
        }
        if let Some(schemas) = &prompt.tools {
            writeln!(text, "\nThe template is given these tools.\n\n{}", fenced("json", schemas))?;
        }
    }
    Ok(text)
}

fn results(config: &Config, run: &Path, step: Option<usize>) -> Result<String> {
    let mut text = String::new();
    if let Some(Summary { steps, generated_tokens, heldout, .. }) = Summary::read(run)? {
        if let Some(step) = step {
            writeln!(text, "This is the adapter after step {step}. The figures below are of the whole run.\n")?;
        }
        writeln!(text, "{steps} steps, and {generated_tokens} generated tokens.\n")?;
        writeln!(text, "| The run's own held-out problems | Their {} |\n|---|---|", heldout.measure())?;
        for (when, accuracy) in heldout.described(config.domain.is_self_play()) {
            writeln!(text, "| {when} | {accuracy} |")?;
        }
        if let Some(best) = heldout.best.filter(|best| Some(best.step) == step) {
            writeln!(text, "\nThis step had the best mean reward there, {:.3}. {}", best.score, best.note)?;
        }
    }
    Ok(text)
}
