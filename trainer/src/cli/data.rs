use crate::{
    config::{DomainName, defaults},
    domain_file,
    exit::checking_input,
    output::Stdout,
};
use anyhow::Result;
use serde::Serialize;
use std::io::{BufWriter, Write};
use stretch_domains::data::{CATALOGUE, Renaming, locate, read_listings, read_math_problems, read_problems};

#[derive(clap::Args)]
pub struct Data {
    /// or, negotiation, math, or your own FILE.py
    #[arg(long, required_unless_present = "list")]
    domain: Option<DomainName>,
    /// A name from --list, or a file of JSON, JSON lines, CSV, TSV or Parquet, or a duel's folder, or one in ComplexOR's layout. FILE.py also has `contexts` and `heldout`
    #[arg(value_name = "NAME|PATH", required_unless_present = "list")]
    data: Option<String>,
    /// The column that holds a field, such as question=task; may be repeated
    #[arg(long, value_name = "FIELD=COLUMN")]
    field: Vec<Renaming>,
    /// Show the sets that have names, with their sources and licences
    #[arg(long, conflicts_with_all = ["data", "field"])]
    list: bool,
}

fn as_lines(records: Vec<impl Serialize>) -> Result<Vec<String>> {
    Ok(records.iter().map(serde_json::to_string).collect::<Result<_, _>>()?)
}

impl Data {
    pub fn run(&self) -> Result<()> {
        let mut out = BufWriter::new(Stdout);
        match self.data.as_deref().zip(self.domain.as_ref()) {
            Some((data, domain)) => {
                checking_input(|| self.read(domain, data))?.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            }
            None => self.list(&mut out)?,
        }
        Ok(out.flush()?)
    }

    fn read(&self, domain: &DomainName, data: &str) -> Result<Vec<String>> {
        let path = || locate(data, &domain.name());
        match domain {
            DomainName::Or => as_lines(read_problems(&path()?, &self.field)?),
            DomainName::Math => as_lines(read_math_problems(&path()?, &self.field, false)?),
            DomainName::Negotiation => as_lines(read_listings(&path()?, &self.field)?),
            DomainName::File(file) => domain_file::values(&domain_file::open(&defaults()?, file, None)?, data),
        }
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
