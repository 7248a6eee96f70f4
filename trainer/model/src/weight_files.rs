//! A checkpoint's safetensors files: all headers are checked first, then tensors are read one at a time.

use crate::{
    Architecture,
    safetensors_header::header,
    source::{Source, read_json},
    tensor_names::{EMBEDDING, HEAD, expected_tensors, is_of_a_layer_or_the_head, without_vision_tower},
};
use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use safetensors::tensor::TensorInfo;
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    os::unix::fs::FileExt,
    path::PathBuf,
};

const SINGLE: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

struct Entry {
    saved_as: String,
    file: PathBuf,
    data_start: u64,
    info: TensorInfo,
}

/// By the names that a checkpoint without a vision tower has.
pub struct WeightFiles(BTreeMap<String, Entry>);

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

fn shards(source: &Source) -> Result<Vec<PathBuf>> {
    if source.local(SINGLE).is_some() {
        return Ok(vec![source.required(SINGLE)?]);
    }
    let Some(index) = source.optional(INDEX)? else { return Ok(vec![source.required(SINGLE)?]) };
    let names: BTreeSet<String> = read_json::<Index>(&index)?.weight_map.into_values().collect();
    names.iter().map(|name| source.required(name).context("a shard is missing")).collect()
}

impl WeightFiles {
    /// Downloads what is missing, and checks that every tensor is there with the right shape.
    pub fn open(source: &Source, architecture: &Architecture) -> Result<Self> {
        let mut files = Self::from_paths(&shards(source)?)?;
        // A tied model may have saved its one table under either name.
        if architecture.tied && !files.0.contains_key(EMBEDDING) {
            let table = files.0.remove(HEAD);
            files.0.extend(table.map(|table| (EMBEDDING.into(), table)));
        }
        for (name, shape) in expected_tensors(&files.as_saved(architecture)) {
            files.expect(&name, &shape).with_context(|| format!("{} does not match its config.json", source.name()))?;
        }
        Ok(files)
    }

    /// As in transformers, a head that is there is used, even where the config says that it is tied.
    pub(crate) fn as_saved(&self, architecture: &Architecture) -> Architecture {
        Architecture { tied: architecture.tied && !self.0.contains_key(HEAD), ..architecture.clone() }
    }

    /// The text model's tensors that the config has no place for, such as further layers or biases.
    pub(crate) fn unused(&self, architecture: &Architecture) -> Vec<&str> {
        let expected: BTreeSet<String> = expected_tensors(architecture).into_iter().map(|(name, _)| name).collect();
        let unused = self.0.iter().filter(|(name, _)| is_of_a_layer_or_the_head(name) && !expected.contains(*name));
        unused.map(|(_, entry)| entry.saved_as.as_str()).collect()
    }

    pub(crate) fn from_paths(paths: &[PathBuf]) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for file in paths {
            let (data_start, metadata) =
                header(file).with_context(|| format!("{} is unreadable or incomplete", file.display()))?;
            for (name, info) in metadata.tensors() {
                entries.insert(
                    without_vision_tower(&name),
                    Entry { saved_as: name, file: file.clone(), data_start, info: info.clone() },
                );
            }
        }
        Ok(Self(entries))
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        self.0.get(name).with_context(|| format!("tensor {name} is missing"))
    }

    pub(crate) fn expect(&self, name: &str, shape: &[usize]) -> Result<()> {
        let TensorInfo { shape: found, dtype, .. } = &self.entry(name)?.info;
        ensure!(found == shape, "tensor {name} has shape {found:?}, not {shape:?}");
        ensure!(
            matches!(DType::try_from(*dtype), Ok(DType::BF16 | DType::F16 | DType::F32)),
            "tensor {name} is {dtype}, not BF16, F16 or F32. Quantised weights are not supported"
        );
        Ok(())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn saved_name(&self, name: &str) -> Result<&str> {
        Ok(&self.entry(name)?.saved_as)
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let Entry { file, data_start, info, .. } = self.entry(name)?;
        let mut bytes = vec![0; info.data_offsets.1 - info.data_offsets.0];
        File::open(file)?.read_exact_at(&mut bytes, data_start + info.data_offsets.0 as u64)?;
        Ok(bytes)
    }

    /// In host memory, in the type it was saved in.
    pub(crate) fn read(&self, name: &str) -> Result<Tensor> {
        let info = &self.entry(name)?.info;
        Ok(Tensor::from_raw_buffer(&self.bytes(name)?, info.dtype.try_into()?, &info.shape, &Device::Cpu)?)
    }
}
