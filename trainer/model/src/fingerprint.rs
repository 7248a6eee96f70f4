//! Tells a model in a folder from any other that may later be put there.

use crate::{Architecture, Source, WeightFiles};
use anyhow::Result;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use std::fs;

/// A SHA-256 over its shape, its tokenizer and every tensor, however those are sharded. `None` for a hub's model.
pub fn fingerprint(source: &Source) -> Result<Option<String>> {
    if let Source::Hub { .. } = source {
        return Ok(None);
    }
    let weights = WeightFiles::open(source, &Architecture::read(source)?)?;
    let mut whole = Sha256::new();
    for name in ["config.json", "tokenizer.json"] {
        whole.update(source.local(name).map(fs::read).transpose()?.unwrap_or_default());
    }
    let names: Vec<&str> = weights.names().collect();
    let sums: Vec<_> = names.par_iter().map(|name| Ok(Sha256::digest(weights.bytes(name)?))).collect::<Result<_>>()?;
    sums.iter().for_each(|sum| whole.update(sum));
    Ok(Some(whole.finalize().iter().map(|byte| format!("{byte:02x}")).collect()))
}
