//! Adapters as PEFT saves them.

use crate::{Adapter, Architecture, LoraShape, WeightFiles, adapter::views, architecture::Fused, source::read_json};
use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use serde_json::{Value, json};
use std::{collections::HashMap, path::Path};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

fn key(module: &str, matrix: &str) -> String {
    format!("base_model.model.{module}.lora_{matrix}.weight")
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
            for (fused, lora) in Fused::ALL.into_iter().zip(products) {
                for (part, (name, _)) in architecture.projections(fused).1.iter().enumerate() {
                    let (a, b) = (lora.a.narrow(1, part * rank, rank)?.t()?, lora.b[part].t()?);
                    modules.push((format!("model.layers.{layer}.{name}"), a.contiguous()?, b.contiguous()?));
                }
            }
        }
        Ok(modules)
    }

    pub fn to_peft(&self, architecture: &Architecture, base_name: &str) -> Result<PeftAdapter> {
        let tensors = self
            .modules(architecture)?
            .into_iter()
            .flat_map(|(name, a, b)| [(key(&name, "A"), a), (key(&name, "B"), b)]);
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
            "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
        });
        Ok(PeftAdapter { files: [(CONFIG, serde_json::to_vec_pretty(&config)?), (WEIGHTS, weights)] })
    }

    pub fn from_peft(folder: &Path, architecture: &Architecture) -> Result<Self> {
        read(folder, architecture).with_context(|| format!("cannot use the adapter in {}", folder.display()))
    }
}

fn read(folder: &Path, architecture: &Architecture) -> Result<Adapter> {
    let config: Value = read_json(&folder.join(CONFIG))?;
    for option in ["use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "alora_invocation_tokens"] {
        ensure!(
            [Value::Null, json!(false), json!({})].contains(&config[option]),
            "it sets {option}; only plain LoRA is supported"
        );
    }
    let rank = config["r"].as_u64().filter(|rank| (1..=LoraShape::MAX_RANK as u64).contains(rank));
    let rank = rank.with_context(|| format!("`r` must be from 1 to {}", LoraShape::MAX_RANK))? as usize;
    let shape = LoraShape { rank, alpha: config["lora_alpha"].as_f64().context("`lora_alpha` must be a number")? };

    let files = WeightFiles::from_paths(&[folder.join(WEIGHTS)])?;
    let transposed = |name: String, shape: [usize; 2]| {
        files
            .expect(&name, &shape)
            .context("it has another shape than a LoRA on all seven projections of this model")?;
        anyhow::Ok(files.read(&name)?.to_dtype(DType::F32)?.t()?)
    };
    let mut values = Vec::new();
    for (layer, fused) in (0..architecture.layers).flat_map(|layer| Fused::ALL.map(|fused| (layer, fused))) {
        let ((inputs, parts), mut a, mut b) = (architecture.projections(fused), Vec::new(), Vec::new());
        for (name, outputs) in parts {
            let module = format!("model.layers.{layer}.{name}");
            a.push(transposed(key(&module, "A"), [rank, inputs])?);
            b.push(transposed(key(&module, "B"), [outputs, rank])?);
        }
        for matrix in [Tensor::cat(&a, 1)?].iter().chain(&b) {
            values.extend(matrix.flatten_all()?.to_vec1::<f32>()?);
        }
    }
    let (found, expected) = (files.names().count(), 14 * architecture.layers);
    ensure!(found == expected, "it has another shape: {found} tensors, where a LoRA of this model has {expected}");
    ensure!(values.iter().all(|value| value.is_finite()), "it holds a number that is not finite");
    Adapter::from_values(architecture, shape, values)
}
