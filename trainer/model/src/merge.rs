//! Writes the base with an adapter added in, as a model that transformers loads.
//!
//! The result is f32: a trained update is often smaller than the gap between two bf16 numbers.
//! A vision tower is copied as it is, so that the result loads wherever the base does.

use crate::{
    Adapter, Architecture, Source, WeightFiles, source::read_json, tensor_names::expected_tensors, weight_files::INDEX,
};
use anyhow::Result;
use candle_core::DType;
use serde_json::{Map, Value, json};
use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    path::Path,
};

/// Few enough that a shard of an 8B model takes some 5 GiB of memory.
const TENSORS_PER_SHARD: usize = 24;
/// A merged model keeps its vision tower, and so the settings of the tower's processor too.
const PROCESSOR_FILES: [&str; 3] =
    ["preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"];
const GENERATION_CONFIG: &str = "generation_config.json";

pub fn save_merged(
    source: &Source,
    architecture: &Architecture,
    files: &WeightFiles,
    adapter: &Adapter,
    stop_tokens: &[u32],
    out: &Path,
) -> Result<()> {
    let updates: HashMap<_, _> =
        adapter.modules(architecture)?.into_iter().map(|(name, a, b)| (name + ".weight", (a, b))).collect();
    let architecture = &files.as_saved(architecture);
    let mut tensors: Vec<String> = expected_tensors(architecture).into_iter().map(|(name, _)| name).collect();
    let of_text_model: HashSet<String> = tensors.iter().cloned().collect();
    let mut copied_files = Vec::new();
    if architecture.has_vision_tower {
        tensors.extend(files.names().filter(|name| !of_text_model.contains(*name)).map(String::from));
        for name in PROCESSOR_FILES {
            copied_files.push((name, source.optional(name)?));
        }
    }
    let usual_mode = File::create(out.join(INDEX))?.metadata()?.permissions();
    let (mut weight_map, mut total_size) = (Map::new(), 0);
    for (index, shard) in tensors.chunks(TENSORS_PER_SHARD).enumerate() {
        let file = format!("model-{:05}-of-{:05}.safetensors", index + 1, tensors.len().div_ceil(TENSORS_PER_SHARD));
        let mut merged = Vec::new();
        for name in shard {
            let mut weight = files.read(name)?;
            if of_text_model.contains(name) {
                weight = weight.to_dtype(DType::F32)?;
            }
            if let Some((a, b)) = updates.get(name) {
                weight = (weight + (b.matmul(a)? * f64::from(adapter.shape.scale()))?)?;
            }
            let name = if architecture.has_vision_tower { files.saved_name(name)? } else { name };
            total_size += weight.dtype().size_in_bytes() * weight.elem_count();
            weight_map.insert(name.into(), json!(file));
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
    let describe_weights = |config: &mut Value| {
        config["dtype"] = json!("float32");
        config["torch_dtype"] = json!("float32");
        config["tie_word_embeddings"] = architecture.tied.into();
    };
    describe_weights(&mut config);
    // It names Python files that are not copied, and transformers has every supported family built in.
    if let Some(keys) = config.as_object_mut() {
        keys.shift_remove("auto_map");
    }
    if architecture.has_vision_tower {
        describe_weights(&mut config["text_config"]);
    }
    fs::write(out.join("config.json"), serde_json::to_vec_pretty(&config)?)?;
    for (name, path) in copied_files {
        if let Some(path) = path {
            fs::write(out.join(name), fs::read(path)?)?;
        }
    }
    save_generation_config(source, &config, stop_tokens, out)
}

/// transformers reads these from config.json only where there is no generation config.
fn special_ids(model_config: &Value) -> Map<String, Value> {
    let named = |key: &str| {
        let id = model_config[key].as_u64().or(model_config["text_config"][key].as_u64())?;
        Some((key.into(), id.into()))
    };
    ["bos_token_id", "pad_token_id"].into_iter().filter_map(named).collect()
}

/// The base's, with every token that ended a reply in training. transformers stops at no others.
fn save_generation_config(source: &Source, model_config: &Value, stop_tokens: &[u32], out: &Path) -> Result<()> {
    let of_base = source.local(GENERATION_CONFIG).map(|path| read_json(&path)).transpose()?;
    let mut config = of_base.unwrap_or_else(|| special_ids(model_config));
    config.insert("eos_token_id".into(), json!(stop_tokens));
    Ok(fs::write(out.join(GENERATION_CONFIG), serde_json::to_vec_pretty(&config)?)?)
}
