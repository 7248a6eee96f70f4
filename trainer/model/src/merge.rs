//! Writes the base with an adapter added in, as a model that transformers loads.
//!
//! The result is f32: a trained update is often smaller than the gap between two bf16 numbers.

use crate::{
    Adapter, Architecture, Source, WeightFiles,
    source::read_json,
    weight_files::{INDEX, expected_tensors},
};
use anyhow::Result;
use candle_core::DType;
use serde_json::{Map, Value, json};
use std::{
    collections::HashMap,
    fs::{self, File},
    path::Path,
};

/// Few enough that a shard of an 8B model takes some 5 GiB of memory.
const TENSORS_PER_SHARD: usize = 24;
const GENERATION_CONFIG: &str = "generation_config.json";

pub fn save_merged(
    source: &Source,
    architecture: &Architecture,
    files: &WeightFiles,
    adapter: &Adapter,
    out: &Path,
) -> Result<()> {
    let updates: HashMap<_, _> =
        adapter.modules(architecture)?.into_iter().map(|(name, a, b)| (name + ".weight", (a, b))).collect();
    let architecture = &files.as_saved(architecture);
    let tensors = expected_tensors(architecture);
    let usual_mode = File::create(out.join(INDEX))?.metadata()?.permissions();
    let (mut weight_map, mut total_size) = (Map::new(), 0);
    for (index, shard) in tensors.chunks(TENSORS_PER_SHARD).enumerate() {
        let file = format!("model-{:05}-of-{:05}.safetensors", index + 1, tensors.len().div_ceil(TENSORS_PER_SHARD));
        let mut merged = Vec::new();
        for (name, _) in shard {
            let mut weight = files.read(name)?.to_dtype(DType::F32)?;
            if let Some((a, b)) = updates.get(name) {
                weight = (weight + (b.matmul(a)? * f64::from(adapter.shape.scale()))?)?;
            }
            total_size += 4 * weight.elem_count();
            weight_map.insert(name.clone(), json!(file));
            merged.push((name, weight));
        }
        let metadata = HashMap::from([("format".into(), "pt".into())]);
        safetensors::serialize_to_file(merged, Some(metadata), &out.join(&file))?;
        // The library renames a private temporary file.
        fs::set_permissions(out.join(&file), usual_mode.clone())?;
    }
    let index = json!({"metadata": {"total_size": total_size}, "weight_map": weight_map});
    fs::write(out.join(INDEX), serde_json::to_vec_pretty(&index)?)?;

    let mut config: Value = read_json(&source.required("config.json")?)?;
    (config["dtype"], config["torch_dtype"]) = (json!("float32"), json!("float32"));
    config["tie_word_embeddings"] = architecture.tied.into();
    fs::write(out.join("config.json"), serde_json::to_vec_pretty(&config)?)?;
    if let Some(path) = source.local(GENERATION_CONFIG) {
        fs::write(out.join(GENERATION_CONFIG), fs::read(path)?)?;
    }
    Ok(())
}
