//! sweep.json, which lists a sweep's runs and their failures.

use super::layout::MANIFEST;
use crate::{config::Config, support::files};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::Path};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format_version: u32,
    pub arms: Vec<ListedArm>,
}

#[derive(Serialize, Deserialize)]
pub struct ListedArm {
    pub name: String,
    pub control: String,
    /// By seed, why its run last failed, if it did.
    pub errors: BTreeMap<u64, Option<String>>,
}

impl Manifest {
    /// An empty one, if the sweep has not begun.
    pub fn read(folder: &Path) -> Result<Self> {
        let stored = files::read_versioned(&folder.join(MANIFEST), FORMAT_VERSION)?;
        let empty = Self { format_version: FORMAT_VERSION, arms: Vec::new() };
        Ok(stored.unwrap_or(empty))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::replace_json(&folder.join(MANIFEST), self)
    }

    /// Lists these runs as not failed. An arm that is already listed keeps its place and its other seeds.
    pub fn list(&mut self, name: &str, control: &str, runs: &[Config]) {
        let errors = runs.iter().map(|config| (config.seed, None));
        match self.arms.iter_mut().find(|arm| arm.name == name) {
            Some(arm) => {
                arm.control = control.to_string();
                arm.errors.extend(errors);
            }
            None => {
                let arm = ListedArm { name: name.into(), control: control.into(), errors: errors.collect() };
                self.arms.push(arm);
            }
        }
    }
}
