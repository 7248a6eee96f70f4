//! Adapters as PEFT saves them.

use crate::{
    Adapter, Architecture, LoraShape, WeightFiles,
    adapter::views,
    source::read_json,
    tensor_names::{beside_vision_tower, in_layer, without_vision_tower},
};
use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device, Tensor};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

const PREFIX: &str = "base_model.model.";
/// In the names of a vision tower's modules, and of those that join it to the text model.
const OF_VISION: [&str; 3] = ["vision_tower.", "visual.", "multi_modal_projector."];

fn key(module: &str, matrix: &str) -> String {
    format!("{PREFIX}{module}.lora_{matrix}.weight")
}

/// One for each class that loads the model. PEFT passes over names that it does not find, and leaves those modules untrained.
fn names_in_transformers(module: String, architecture: &Architecture) -> Vec<String> {
    match (architecture.has_vision_tower, architecture.family.loads_without_vision) {
        (false, _) => vec![module],
        (true, false) => vec![beside_vision_tower(&module)],
        (true, true) => vec![beside_vision_tower(&module), module],
    }
}

/// The projections' names, or a pattern where a vision tower has modules of the same names.
fn target_modules(architecture: &Architecture) -> Value {
    let mut names = Vec::new();
    for (module, _) in architecture.products().flat_map(|product| product.parts) {
        let name = module.rsplit_once('.').map_or(module, |(_, name)| name);
        if !names.contains(&name) {
            names.push(name);
        }
    }
    match architecture.has_vision_tower {
        true => json!(format!(r"model\.(language_model\.)?layers\.\d+\.\w+\.({})", names.join("|"))),
        false => json!(names),
    }
}

/// An adapter's two files, not yet written.
pub struct PeftAdapter {
    pub files: [(&'static str, Vec<u8>); 2],
}

impl Adapter {
    /// Each projection's module name, A [rank, inputs] and B [outputs, rank], in host memory.
    pub(crate) fn modules(&self, architecture: &Architecture) -> Result<Vec<(String, Tensor, Tensor)>> {
        let (rank, mut modules) = (self.shape.rank, Vec::new());
        for (layer, products) in views(&self.weights.to_device(&Device::Cpu)?, architecture, rank)?.iter().enumerate() {
            for (product, lora) in architecture.products_of(architecture.layers[layer]).iter().zip(products) {
                for (part, (name, _)) in product.parts.iter().enumerate() {
                    let (a, b) = (lora.a.narrow(1, part * rank, rank)?.t()?, lora.b[part].t()?);
                    modules.push((in_layer(layer, name), a.contiguous()?, b.contiguous()?));
                }
            }
        }
        Ok(modules)
    }

    pub fn to_peft(&self, architecture: &Architecture, base_name: &str) -> Result<PeftAdapter> {
        let mut tensors = Vec::new();
        for (module, a, b) in self.modules(architecture)? {
            for name in names_in_transformers(module, architecture) {
                tensors.extend([(key(&name, "A"), a.clone()), (key(&name, "B"), b.clone())]);
            }
        }
        let weights = safetensors::serialize(tensors, Some(HashMap::from([("format".into(), "pt".into())])))?;
        let alpha = self.shape.alpha;
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_name,
            "r": self.shape.rank,
            "lora_alpha": if alpha.fract() == 0.0 { json!(alpha as i64) } else { json!(alpha) },
            "lora_dropout": 0.0,
            "bias": "none",
            "inference_mode": true,
            "target_modules": target_modules(architecture),
        });
        Ok(PeftAdapter { files: [(CONFIG, serde_json::to_vec_pretty(&config)?), (WEIGHTS, weights)] })
    }

    pub fn from_peft(folder: &Path, architecture: &Architecture) -> Result<Self> {
        read(folder, architecture).with_context(|| format!("cannot use the adapter in {}", folder.display()))
    }
}

/// Options under which PEFT computes something other than `W x + scale B A x` on the backbone's own layers.
const VARIANTS: [&str; 14] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "rank_pattern",
    "alpha_pattern",
    "alora_invocation_tokens",
    "layer_replication",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "lora_bias",
    "arrow_config",
    "kasa_config",
    "monteclora_config",
];
/// The named values of `init_lora_weights` that leave the backbone alone. PiSSA and its like rewrite it on loading.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

fn refuse_variants(config: &Value) -> Result<()> {
    let kind = config["peft_type"].as_str().unwrap_or("LORA");
    ensure!(kind.eq_ignore_ascii_case("LORA"), "its peft_type is {kind}; only plain LoRA is supported");
    for option in VARIANTS {
        let is_off = [Value::Null, json!(false), json!({}), json!([])].contains(&config[option]);
        ensure!(is_off, "it sets {option}; only plain LoRA is supported");
    }
    if let Some(start) = config["init_lora_weights"].as_str() {
        ensure!(
            PLAIN_STARTS.contains(&&*start.to_lowercase()),
            "its init_lora_weights is `{start}`, for which PEFT may change the backbone too; only plain LoRA is \
             supported. For PiSSA and its like, PEFT's path_initial_model_for_weight_conversion saves one"
        );
    }
    Ok(())
}

/// The names in the file, by those that they would have without a vision tower. No text goes through that tower.
fn of_text_model<'a>(files: &'a WeightFiles, folder: &Path) -> BTreeMap<String, &'a str> {
    let (of_vision, of_text): (Vec<_>, Vec<_>) =
        files.names().partition(|name| OF_VISION.iter().any(|part| name.contains(part)));
    if !of_vision.is_empty() {
        log::warn!("warning: what the adapter in {} has for the vision tower is left out", folder.display());
    }
    let ours = |name: &str| {
        name.strip_prefix(PREFIX).map_or(name.into(), |module| format!("{PREFIX}{}", without_vision_tower(module)))
    };
    of_text.into_iter().map(|name| (ours(name), name)).collect()
}

fn read(folder: &Path, architecture: &Architecture) -> Result<Adapter> {
    let config: Value = read_json(&folder.join(CONFIG))?;
    refuse_variants(&config)?;
    let rank = config["r"].as_u64().filter(|rank| (1..=LoraShape::MAX_RANK as u64).contains(rank));
    let rank = rank.with_context(|| format!("`r` must be from 1 to {}", LoraShape::MAX_RANK))? as usize;
    let alpha = config["lora_alpha"].as_f64().context("`lora_alpha` must be a number")?;
    if alpha == 0.0 {
        log::warn!("warning: lora_alpha is 0 in {}, so the adapter does nothing", folder.display());
    }
    // rsLoRA divides by the root of the rank.
    let shape =
        LoraShape { rank, alpha: if config["use_rslora"] == true { alpha * (rank as f64).sqrt() } else { alpha } };

    let files = WeightFiles::from_paths(&[folder.join(WEIGHTS)])?;
    let base = config["base_model_name_or_path"].as_str();
    let origin = base.map_or(String::new(), |base| format!(" (it was made for {base:?})"));
    let mut unused = of_text_model(&files, folder);
    ensure!(!unused.is_empty(), "it holds no tensor for a text model");
    // A projection that it leaves alone starts as in a new adapter: B is 0, and A lets it learn.
    let mut modules = Adapter::fresh(architecture, shape, 0)?.modules(architecture)?;
    for (module, a, b) in &mut modules {
        let names = ["A", "B"].map(|matrix| key(module, matrix));
        if names.iter().any(|name| unused.contains_key(name)) {
            for (name, matrix) in names.iter().zip([a, b]) {
                let name = unused.remove(name).unwrap_or(name);
                files.expect(name, matrix.dims()).with_context(|| format!("it is no LoRA of this model{origin}"))?;
                *matrix = files.read(name)?.to_dtype(DType::F32)?;
            }
        }
    }
    if let Some(name) = unused.values().next() {
        bail!("it is no LoRA on the projections of this model's layers{origin}: {name} belongs to none of them");
    }
    let (mut values, mut modules) = (Vec::new(), modules.iter());
    for product in architecture.products() {
        let parts = modules.by_ref().take(product.parts.len());
        let (a, b): (Vec<_>, Vec<_>) = parts.map(|(_, a, b)| (a, b)).unzip();
        for matrix in [&Tensor::cat(&a, 0)?].into_iter().chain(b) {
            values.extend(matrix.t()?.flatten_all()?.to_vec1::<f32>()?);
        }
    }
    ensure!(values.iter().all(|value| value.is_finite()), "it holds a number that is not finite");
    Adapter::from_values(architecture, shape, values)
}
