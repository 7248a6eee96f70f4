//! duel.json: a duel's problems and seed, and who has played in it.

use super::{file::DuelFile, player::Player, problems::Problems};
use crate::support::files;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::Path;
use stretch_arena::{FORMAT_VERSION, Store, VERIFIER};

const MANIFEST: &str = "duel.json";

#[derive(Serialize, Deserialize)]
struct Entrant {
    name: String,
    model: Value,
    /// Absent from an older duel.
    backbone_sha256: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format_version: u32,
    pub problems: Problems,
    seed: u64,
    /// In the order in which they joined, with the verifier.
    players: Vec<Entrant>,
}

pub fn is_duel(folder: &Path) -> bool {
    folder.join(MANIFEST).is_file()
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        files::read_versioned(&folder.join(MANIFEST), FORMAT_VERSION)
    }

    /// The folder's own, which must agree with `file`, or else a new one.
    pub fn open(folder: &Path, file: &DuelFile) -> Result<Self> {
        let Some(stored) = Self::read(folder)? else {
            return Ok(Self {
                format_version: FORMAT_VERSION,
                problems: file.problems,
                seed: file.seed,
                players: vec![],
            });
        };
        ensure!(
            stored.problems == file.problems && stored.seed == file.seed,
            "{} holds a duel with problems = {} and seed = {}; choose another --out",
            folder.display(),
            json!(stored.problems),
            stored.seed
        );
        Ok(stored)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::replace_json(&folder.join(MANIFEST), self)
    }

    pub fn enter(&mut self, player: &Player, is_fp8: bool, store: &Store, folder: &Path) -> Result<()> {
        let name = &player.name;
        let model = player.identity(self.problems, is_fp8)?;
        let backbone_sha256 = player.fingerprint()?;
        let Some(entrant) = self.players.iter_mut().find(|entrant| entrant.name == *name) else {
            self.players.push(Entrant { name: name.clone(), model, backbone_sha256 });
            return Ok(());
        };
        // Until it has replied, a setting that was wrong can still be put right.
        if entrant.model != model && store.has_calls_of(name) {
            bail!(
                "`{name}` has played in {} as {}, and is now {model}; use a new name, or another --out",
                folder.display(),
                entrant.model
            );
        }
        let has_other_weights = entrant.backbone_sha256.is_some() && entrant.backbone_sha256 != backbone_sha256;
        ensure!(
            !has_other_weights || !store.has_calls_of(name),
            "`{name}` has played in {} with another model in its backbone's folder; use a new name, or another --out",
            folder.display()
        );
        entrant.model = model;
        entrant.backbone_sha256 = backbone_sha256;
        Ok(())
    }

    /// The players of `file` but for the verifier, in the order in which they joined.
    pub fn roster(&self, file: &DuelFile) -> Vec<String> {
        let mut roster = Vec::new();
        for entrant in &self.players {
            let is_in_file = file.players.iter().any(|player| player.name == entrant.name);
            if is_in_file && entrant.name != VERIFIER {
                roster.push(entrant.name.clone());
            }
        }
        roster
    }
}
