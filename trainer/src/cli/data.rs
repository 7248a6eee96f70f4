use crate::{config::DomainName, exit::checking_input, files::write_json_lines};
use anyhow::Result;
use std::io::{BufWriter, Write};
use stretch_domains::data::{CATALOGUE, Renaming, locate, read_listings, read_math_problems, read_problems};

#[derive(clap::Args)]
pub struct Data {
    #[arg(long, value_parser = DomainName::NAMES, required_unless_present = "list")]
    domain: Option<String>,
    /// A name from --list, or a file of JSON, JSON lines, CSV, TSV or Parquet, or a duel's folder, or one in ComplexOR's layout
    #[arg(value_name = "NAME|PATH", required_unless_present = "list")]
    data: Option<String>,
    /// The column that holds a field, such as question=task; may be repeated
    #[arg(long, value_name = "FIELD=COLUMN")]
    field: Vec<Renaming>,
    /// Show the sets that have names, with their sources and licences
    #[arg(long, conflicts_with_all = ["data", "field"])]
    list: bool,
}

impl Data {
    pub fn run(&self) -> Result<()> {
        let mut out = BufWriter::new(std::io::stdout());
        let written = match self.data.as_deref().zip(self.domain.as_deref()) {
            Some((data, domain @ "or")) => {
                write_json_lines(&mut out, &checking_input(|| read_problems(&locate(data, domain)?, &self.field))?)
            }
            Some((data, domain @ "math")) => {
                let read = || read_math_problems(&locate(data, domain)?, &self.field, false);
                write_json_lines(&mut out, &checking_input(read)?)
            }
            Some((data, domain)) => {
                write_json_lines(&mut out, &checking_input(|| read_listings(&locate(data, domain)?, &self.field))?)
            }
            None => self.list(&mut out),
        };
        match written.and_then(|()| Ok(out.flush()?)) {
            // The reader, such as `head`, has seen enough.
            Err(error) if error.downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::BrokenPipe) => {
                Ok(())
            }
            other => other,
        }
    }

    fn list(&self, out: &mut dyn Write) -> Result<()> {
        let mut row = |[name, domain, purpose, licence, checksum, source]: [&str; 6]| {
            writeln!(out, "{name:<23}{domain:<13}{purpose:<12}{licence:<20}{checksum:<10}{source}")
        };
        row(["name", "domain", "for", "licence", "checksum", "source"])?;
        for set in CATALOGUE.iter().filter(|set| self.domain.iter().all(|domain| domain == set.domain)) {
            let purpose = if set.for_evaluation { "evaluation" } else { "training" };
            let source = format!("https://github.com/{}/blob/{}/{}", set.repository, set.revision, set.path);
            row([set.name, set.domain, purpose, set.licence, set.sha256.map_or("none", |_| "SHA-256"), &source])?;
        }
        Ok(())
    }
}
