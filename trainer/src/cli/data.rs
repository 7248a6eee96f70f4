//! `stretch data`.

use super::columns::ColumnArgs;
use crate::{config::DomainName, support::output::Stdout, task::records};
use anyhow::Result;
use std::io::{BufWriter, Write};
use stretch_domains::data::CATALOGUE;

#[derive(clap::Args)]
pub struct Data {
    /// or, negotiation, math, code, or your own FILE.py
    #[arg(long, required_unless_present = "list")]
    domain: Option<DomainName>,
    /// A name from --list, or a file of JSON, JSON lines, CSV, TSV or Parquet, or a duel's folder, or one in ComplexOR's layout. FILE.py also has `contexts` and `heldout`
    #[arg(value_name = "NAME|PATH", required_unless_present = "list")]
    data: Option<String>,
    #[command(flatten)]
    columns: ColumnArgs,
    /// Show the sets that have names, with their sources and licences
    #[arg(long, conflicts_with_all = ["data", "field", "columns"])]
    list: bool,
}

impl Data {
    pub fn run(&self) -> Result<()> {
        let mut out = BufWriter::new(Stdout);
        match self.data.as_deref().zip(self.domain.as_ref()) {
            Some((data, domain)) => records::write(&mut out, domain, data, &self.columns.renamings())?,
            None => self.list(&mut out)?,
        }
        Ok(out.flush()?)
    }

    fn list(&self, out: &mut dyn Write) -> Result<()> {
        let mut row = |[name, domain, purpose, licence, checksum, source]: [&str; 6]| {
            writeln!(out, "{name:<23}{domain:<13}{purpose:<12}{licence:<20}{checksum:<10}{source}")
        };
        row(["name", "domain", "for", "licence", "checksum", "source"])?;
        for set in CATALOGUE.iter().filter(|set| self.domain.iter().all(|domain| domain.name() == set.domain)) {
            let purpose = if set.for_evaluation { "evaluation" } else { "training" };
            let source = format!("https://github.com/{}/blob/{}/{}", set.repository, set.revision, set.path);
            row([set.name, set.domain, purpose, set.licence, set.sha256.map_or("none", |_| "SHA-256"), &source])?;
        }
        Ok(())
    }
}
