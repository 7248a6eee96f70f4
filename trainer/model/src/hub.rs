//! Downloads into the Hugging Face cache, which other processes and Python's tools share.
//!
//! hf-hub stores whatever answers its GET, a rate limiter's page too. So no file is believed until it is checked.

use crate::safetensors_header::header;
use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

/// Before each try at a download.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4)];

/// Marks a failure of the network, which is not the fault of the user's input.
#[derive(Debug, thiserror::Error)]
#[error("the download failed; check the connection, or pass the path of a copy")]
pub struct Unreachable;

fn is_offline() -> bool {
    env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The cache links each file to a blob that is named by its hash: git's, or SHA-256 for a large file.
/// Weights would take too long to hash at every start, and their header states their length.
fn proves_itself(path: &Path) -> bool {
    if path.extension().is_some_and(|extension| extension == "safetensors") {
        return header(path).is_ok();
    }
    // Without the link, the file was put there by hand.
    let Ok(blob) = fs::read_link(path) else { return true };
    let Ok(bytes) = fs::read(path) else { return false };
    let in_git = Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(&bytes);
    blob.ends_with(hex(&in_git.finalize())) || blob.ends_with(hex(&Sha256::digest(&bytes)))
}

/// One file of a model on the hub.
pub(crate) struct HubFile<'a> {
    model: &'a str,
    revision: &'a str,
    name: &'a str,
}

impl<'a> HubFile<'a> {
    pub fn new(model: &'a str, revision: &'a Option<String>, name: &'a str) -> Self {
        Self { model, revision: revision.as_deref().unwrap_or("main"), name }
    }

    fn repository(&self) -> Result<HFRepositorySync<RepoTypeModel>, HFError> {
        let (owner, model) = hf_hub::split_id(self.model);
        Ok(HFClientSync::new()?.model(owner, model))
    }

    /// Unchecked. `EntryNotFound` means that the hub has said that there is no such file.
    pub fn cached(&self) -> Result<PathBuf, HFError> {
        self.repository()?.download_file().filename(self.name).revision(self.revision).local_files_only(true).send()
    }

    /// `None` if the model has no such file.
    pub fn get(&self) -> Result<Option<PathBuf>> {
        match self.cached() {
            Ok(path) if proves_itself(&path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) if self.name != "config.json" => Ok(None),
            cached if is_offline() => self.take_offline(cached.ok()),
            _ => self.download(),
        }
    }

    /// Whether a `None` from `get` may only mean that the file was never downloaded.
    pub fn may_be_uncached(&self) -> bool {
        is_offline() && !matches!(self.cached(), Err(HFError::EntryNotFound { .. }))
    }

    /// As hf-hub does, but also where a mirror's 404 names no commit.
    fn note_absence(&self) -> Option<()> {
        let config = Self { name: "config.json", ..*self }.cached().ok()?;
        let snapshot = config.parent()?;
        let folder = snapshot.parent()?.with_file_name(".no_exist").join(snapshot.file_name()?);
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(self.name), "")).ok()
    }

    fn take_offline(&self, cached: Option<PathBuf>) -> Result<Option<PathBuf>> {
        let Self { model, name, .. } = self;
        ensure!(
            Self { name: "config.json", ..*self }.cached().is_ok(),
            "{model} is not in the cache, and HF_HUB_OFFLINE is set; run `stretch fetch` where there is a network"
        );
        if cached.is_some() {
            log::warn!(
                "warning: the cached {name} of {model} may be damaged; with a network, `stretch fetch` mends it"
            );
        }
        Ok(cached)
    }

    /// Some mirrors do not name their files by a hash, so the size that the hub states has the last word.
    fn is_damaged(&self, path: &Path) -> Result<bool> {
        if proves_itself(path) {
            return Ok(false);
        }
        let metadata = self.repository()?.get_file_metadata().filepath(self.name).revision(self.revision).send();
        let stated = metadata.map_err(|error| anyhow!(error).context(Unreachable))?.file_size;
        let is_named_by_hash = fs::canonicalize(path)?.file_name().is_some_and(|name| [40, 64].contains(&name.len()));
        Ok(if stated == 0 { is_named_by_hash } else { stated != fs::metadata(path)?.len() })
    }

    /// hf-hub's own lock gives up after ten seconds, and whoever gets it downloads the file again.
    fn wait_for_turn(&self) -> Result<File> {
        let folder = hf_hub::resolve_cache_dir().join(".locks");
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}; set HF_HOME", folder.display()))?;
        let path = folder.join(format!("stretch--{}.lock", self.model.replace('/', "--")));
        let turn = File::create(&path).with_context(|| format!("cannot create {}; set HF_HOME", path.display()))?;
        if turn.try_lock().is_err() {
            log::info!("Waiting for another process that is downloading {}", self.model);
            turn.lock().with_context(|| format!("cannot lock {}", path.display()))?;
        }
        Ok(turn)
    }

    fn download(&self) -> Result<Option<PathBuf>> {
        let _turn = self.wait_for_turn()?;
        if let Ok(path) = self.cached()
            && self.keep_if_whole(&path)?
        {
            return Ok(Some(path));
        }
        if self.name.ends_with(".safetensors") {
            log::info!("Downloading {} of {}", self.name, self.model);
        }
        for pause in PAUSES {
            thread::sleep(pause);
            match self.request() {
                Ok(path) if self.keep_if_whole(&path)? => return Ok(Some(path)),
                Ok(_) => {}
                Err(error) => return self.explain(error),
            }
        }
        Err(anyhow!("the hub keeps sending something else for {}; it may be limiting requests", self.name))
            .context(Unreachable)
    }

    fn keep_if_whole(&self, path: &Path) -> Result<bool> {
        let is_damaged = self.is_damaged(path)?;
        if is_damaged {
            log::warn!("warning: {} of {} is not the file that the hub lists, and is removed", self.name, self.model);
            // The link goes too: its blob's name would be sent as an ETag, and the hub would answer "not modified".
            let blob = fs::canonicalize(path)?;
            [path, &blob].into_iter().filter(|file| file.exists()).try_for_each(fs::remove_file)?;
        }
        Ok(!is_damaged)
    }

    fn request(&self) -> Result<PathBuf, HFError> {
        loop {
            match self.repository()?.download_file().filename(self.name).revision(self.revision).send() {
                Err(HFError::CacheLockTimeout { .. }) => {
                    log::info!("Waiting for another program that is downloading {} of {}", self.name, self.model);
                }
                outcome => return outcome,
            }
        }
    }

    fn explain(&self, error: HFError) -> Result<Option<PathBuf>> {
        let model = self.model;
        match error {
            // Every model has a config.json, so without one it is the model that is missing.
            HFError::EntryNotFound { .. } if self.name != "config.json" => {
                self.note_absence();
                Ok(None)
            }
            HFError::EntryNotFound { .. }
            | HFError::AuthRequired { .. }
            | HFError::Forbidden { .. }
            | HFError::RepoNotFound { .. } => bail!(
                "the hub refused {model}: it is gated, private or misspelt. If it is gated, accept its licence at \
                 https://huggingface.co/{model} and set HF_TOKEN to a token of that account. A local folder works too"
            ),
            error => Err(anyhow!(error).context(Unreachable)),
        }
    }
}
