//! `stretch new-domain`.

use crate::support::{exit::checking_input, output::Stdout};
use anyhow::{Context, Result};
use std::{fs::File, io::Write, path::PathBuf};

const TEMPLATE: &str = include_str!("../../../examples/addition.py");

#[derive(clap::Args)]
pub struct NewDomain {
    /// The file to write; .py is added if need be
    name: PathBuf,
}

impl NewDomain {
    pub fn run(&self) -> Result<()> {
        let has_extension = self.name.extension().is_some_and(|extension| extension == "py");
        let path = if has_extension { self.name.clone() } else { self.name.with_added_extension("py") };
        let create = || File::create_new(&path).with_context(|| format!("cannot create {}", path.display()));
        let mut file = checking_input(create)?;
        file.write_all(TEMPLATE.as_bytes())?;
        log::info!("Train on it with: stretch-train --domain {}", path.display());
        Ok(writeln!(Stdout, "{}", path.display())?)
    }
}
