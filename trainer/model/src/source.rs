//! Finds a model's files in a folder, in the Hugging Face cache, or on the hub.

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::{HFClientSync, HFError};
use serde::de::DeserializeOwned;
use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
};

const SHORT_NAMES: [(&str, &str); 4] = [
    ("qwen2.5-7b", "Qwen/Qwen2.5-7B-Instruct"),
    ("llama-3.1-8b", "meta-llama/Llama-3.1-8B-Instruct"),
    ("smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ("smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct"),
];

/// Marks a failure of the network, which is not the fault of the user's input.
#[derive(Debug)]
pub struct Unreachable;

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the download failed; check the connection, or pass a folder that holds the model")
    }
}

pub enum Source {
    Folder(PathBuf),
    Hub(String),
}

impl Source {
    /// Takes a short name, a folder or a hub id, in that order.
    pub fn locate(name: &str) -> Result<Self> {
        if let Some((_, id)) = SHORT_NAMES.iter().find(|(short, _)| short.eq_ignore_ascii_case(name)) {
            return Ok(Self::Hub((*id).into()));
        }
        if Path::new(name).is_dir() {
            return Ok(Self::Folder(fs::canonicalize(name)?));
        }
        let is_word = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        ensure!(
            name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model)),
            "backbone `{name}` is not a folder, a hub id such as owner/model, or one of {}",
            SHORT_NAMES.map(|(short, _)| short).join(", ")
        );
        Ok(Self::Hub(name.into()))
    }

    /// A name by which stretch and transformers find the model from any working directory.
    pub fn name(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Hub(id) => id.clone(),
        }
    }

    /// The file, if it is already on this machine.
    pub(crate) fn local(&self, file: &str) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.join(file)).filter(|path| path.is_file()),
            Self::Hub(id) => fetch(id, file, true).ok(),
        }
    }

    pub(crate) fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        let (None, Self::Hub(id)) = (self.local(file), self) else { return Ok(self.local(file)) };
        if env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())) {
            ensure!(self.local("config.json").is_some(), "{id} is not in the cache, and HF_HUB_OFFLINE is set");
            return Ok(None);
        }
        if file.ends_with(".safetensors") {
            log::info!("Downloading {file} of {id}");
        }
        fetch(id, file, false).map(Some).or_else(|error| explain(id, file, error))
    }

    pub(crate) fn required(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| anyhow!("{} has no {file}", self.name()))
    }
}

fn fetch(id: &str, file: &str, cached_only: bool) -> Result<PathBuf, HFError> {
    let (owner, name) = hf_hub::split_id(id);
    HFClientSync::new()?.model(owner, name).download_file().filename(file).local_files_only(cached_only).send()
}

fn explain(id: &str, file: &str, error: HFError) -> Result<Option<PathBuf>> {
    match error {
        // Every model has a config.json, so without one it is the model that is missing.
        HFError::EntryNotFound { .. } if file != "config.json" => Ok(None),
        HFError::EntryNotFound { .. }
        | HFError::AuthRequired { .. }
        | HFError::Forbidden { .. }
        | HFError::RepoNotFound { .. } => bail!(
            "the hub refused {id}: it is gated, private or misspelt. If it is gated, accept its licence at \
             https://huggingface.co/{id} and set HF_TOKEN to a token of that account. A local folder works too"
        ),
        error => Err(anyhow!(error).context(Unreachable)),
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| format!("cannot understand {}", path.display()))
}
