//! A data set's files, from the Hugging Face hub into its cache.

use crate::hub::{Unreachable, is_offline};
use anyhow::{Context, Result, anyhow, bail};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeDataset, repository::RepoTreeEntry};
use std::path::PathBuf;

pub struct HubDataset<'a> {
    id: &'a str,
    repository: HFRepositorySync<RepoTypeDataset>,
}

impl<'a> HubDataset<'a> {
    pub fn new(id: &'a str) -> Result<Self> {
        let (owner, name) = hf_hub::split_id(id);
        Ok(Self { id, repository: HFClientSync::new()?.dataset(owner, name) })
    }

    /// With `HF_HUB_OFFLINE`, the folder of what was downloaded before.
    pub fn offline_folder(&self) -> Result<Option<PathBuf>> {
        let cached = || self.repository.snapshot_download().local_files_only(true).send();
        let advice = || format!("{} is no file and is not in the cache, and HF_HUB_OFFLINE is set", self.id);
        is_offline().then(cached).transpose().with_context(advice)
    }

    /// Each file's path and size.
    pub fn files(&self) -> Result<Vec<(String, u64)>> {
        let entries = self.explained(self.repository.list_tree().recursive(true).send())?;
        let as_file =
            |entry| if let RepoTreeEntry::File { path, size, .. } = entry { Some((path, size)) } else { None };
        Ok(entries.into_iter().filter_map(as_file).collect())
    }

    pub fn download(&self, file: &str) -> Result<PathBuf> {
        log::info!("Fetching {file} of {}", self.id);
        self.explained(self.repository.download_file().filename(file).send())
    }

    fn explained<T>(&self, outcome: Result<T, HFError>) -> Result<T> {
        match outcome {
            Ok(value) => Ok(value),
            Err(
                HFError::EntryNotFound { .. }
                | HFError::AuthRequired { .. }
                | HFError::Forbidden { .. }
                | HFError::RepoNotFound { .. },
            ) => bail!("there is no file {}, and the hub has no such data set that HF_TOKEN may read", self.id),
            Err(error) => Err(anyhow!(error).context(Unreachable)),
        }
    }
}
