//! Finds a model's files in a folder, in the Hugging Face cache, or on the hub.

use crate::hub::HubFile;
use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use std::{
    fs,
    path::{Path, PathBuf},
};

const SHORT_NAMES: [(&str, &str); 14] = [
    ("qwen2.5-7b", "Qwen/Qwen2.5-7B-Instruct"),
    ("qwen3-0.6b", "Qwen/Qwen3-0.6B"),
    ("qwen3-4b", "Qwen/Qwen3-4B"),
    ("qwen3-8b", "Qwen/Qwen3-8B"),
    ("qwen3.5-0.8b", "Qwen/Qwen3.5-0.8B"),
    ("qwen3.5-4b", "Qwen/Qwen3.5-4B"),
    ("qwen3.5-9b", "Qwen/Qwen3.5-9B"),
    ("gemma-3-4b", "google/gemma-3-4b-it"),
    ("olmo-3-7b", "allenai/Olmo-3-7B-Instruct"),
    ("phi-4-mini", "microsoft/Phi-4-mini-instruct"),
    ("llama-3.1-8b", "meta-llama/Llama-3.1-8B-Instruct"),
    ("smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ("smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct"),
    ("smollm3-3b", "HuggingFaceTB/SmolLM3-3B"),
];

pub enum Source {
    Folder(PathBuf),
    /// Without a `revision` it is the main branch, wherever that is now.
    Hub {
        id: String,
        revision: Option<String>,
    },
}

impl Source {
    /// Takes a short name, a folder or a hub id, in that order.
    pub fn locate(name: &str) -> Result<Self> {
        if let Some((_, id)) = SHORT_NAMES.iter().find(|(short, _)| short.eq_ignore_ascii_case(name)) {
            return Ok(Self::Hub { id: (*id).into(), revision: None });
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
        Ok(Self::Hub { id: name.into(), revision: None })
    }

    pub fn at(self, revision: Option<String>) -> Self {
        match self {
            Self::Hub { id, .. } => Self::Hub { id, revision },
            folder => folder,
        }
    }

    /// The commit of a hub's model. The cache keeps its files in a folder of that name.
    pub fn revision(&self) -> Result<Option<String>> {
        let Self::Hub { .. } = self else { return Ok(None) };
        let config = self.required("config.json")?;
        Ok(config.parent().and_then(Path::file_name).map(|commit| commit.to_string_lossy().into()))
    }

    /// A name by which stretch and transformers find the model from any working directory.
    pub fn name(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Hub { id, .. } => id.clone(),
        }
    }

    /// The file, if it is already on this machine. It is not checked.
    pub(crate) fn local(&self, file: &str) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.join(file)).filter(|path| path.is_file()),
            Self::Hub { id, revision } => HubFile::new(id, revision, file).cached().ok(),
        }
    }

    pub(crate) fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(_) => Ok(self.local(file)),
            Self::Hub { id, revision } => HubFile::new(id, revision, file).get(),
        }
    }

    pub fn has(&self, file: &str) -> Result<bool> {
        Ok(self.optional(file)?.is_some())
    }

    /// Like `optional`, for a file whose absence must not be a guess.
    pub(crate) fn present_or_absent(&self, file: &str) -> Result<Option<PathBuf>> {
        let found = self.optional(file)?;
        if let (None, Self::Hub { id: model, revision }) = (&found, self) {
            ensure!(
                !HubFile::new(model, revision, file).may_be_uncached(),
                "{file} of {model} is not in the cache, and HF_HUB_OFFLINE is set; run `stretch fetch` where there is a network"
            );
        }
        Ok(found)
    }

    pub(crate) fn required(&self, file: &str) -> Result<PathBuf> {
        self.optional(file)?.ok_or_else(|| anyhow!("{} has no {file}", self.name()))
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| format!("cannot understand {}", path.display()))
}
