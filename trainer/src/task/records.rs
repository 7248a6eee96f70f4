//! A data set's records as a domain reads them.

use super::{domain_file, plain};
use crate::{
    config::{DomainName, defaults},
    support::exit::checking_input,
};
use anyhow::Result;
use serde::Serialize;
use std::{io::Write, path::Path};
use stretch_domains::data::{Renaming, locate, read_contexts, read_listings, read_math_problems, read_problems};

fn to_json(records: Vec<impl Serialize>) -> Result<Vec<String>> {
    Ok(records.iter().map(serde_json::to_string).collect::<Result<_, _>>()?)
}

/// Each as a line of JSON. `data` is a name or a path.
pub fn write(out: &mut dyn Write, domain: &DomainName, data: &str, renamings: &[Renaming]) -> Result<()> {
    let path = || locate(data, &domain.name());
    let lines = match domain {
        DomainName::Or => checking_input(|| to_json(read_contexts(&path()?, renamings)?)),
        DomainName::Math => checking_input(|| to_json(read_math_problems(&path()?, renamings, false)?)),
        DomainName::Negotiation => checking_input(|| to_json(read_listings(&path()?, renamings)?)),
        DomainName::Code | DomainName::File(_) => {
            checking_input(|| domain_file::values(&domain_file::open(&defaults()?, domain, None)?, data))
        }
        DomainName::Grpo => return checking_input(|| plain::rows(&defaults()?, data, "train"))?.write(out),
    };
    lines?.iter().try_for_each(|line| Ok(writeln!(out, "{line}")?))
}

/// The text by which each is known to be another's copy. A domain file's records have none.
pub(super) fn texts(domain: &DomainName, path: &Path) -> Result<Vec<String>> {
    Ok(match domain {
        DomainName::Or => read_problems(path, &[])?.into_iter().map(|problem| problem.question).collect(),
        DomainName::Math => read_math_problems(path, &[], false)?.into_iter().map(|problem| problem.question).collect(),
        DomainName::Negotiation => read_listings(path, &[])?.into_iter().map(|listing| listing.description).collect(),
        DomainName::Grpo | DomainName::Code | DomainName::File(_) => Vec::new(),
    })
}
