//! The header of a safetensors file, which shows whether the file is whole.

use anyhow::{Result, ensure};
use safetensors::tensor::Metadata;
use std::{fs::File, io::Read, path::Path};

const MAX_HEADER_BYTES: u64 = 100 << 20;

/// Where the tensors start, and what the header says of them.
pub(crate) fn header(path: &Path) -> Result<(u64, Metadata)> {
    let (mut file, mut length) = (File::open(path)?, [0; 8]);
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_HEADER_BYTES, "it is not a safetensors file");
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header)?;
    let metadata: Metadata = serde_json::from_slice(&header)?;
    ensure!(file.metadata()?.len() - 8 - length == metadata.data_len() as u64, "its length disagrees with its header");
    Ok((8 + length, metadata))
}
