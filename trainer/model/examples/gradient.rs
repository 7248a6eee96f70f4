//! Writes an adapter's GRPO gradient as if it were an adapter, for tests/parity to compare with PyTorch's.
//!
//! Arguments: cpu|emulated|cuda f32|bf16 MODEL_DIR ADAPTER_DIR GROUPS_JSON OUT_DIR

use anyhow::{Result, bail};
use serde::Deserialize;
use std::{env, fs, path::Path, sync::Arc};
use stretch_model::*;

#[derive(Deserialize)]
struct Groups {
    temperature: f32,
    clip: [f32; 2],
    per_sequence: bool,
    kl: f32,
    /// Prompts, each with its answers' ids, advantage, and log-probabilities before the step and in the sampler.
    groups: Vec<(Vec<u32>, Vec<Answer>)>,
}

type Answer = (Vec<u32>, f32, Vec<f32>, Vec<f32>);

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [device, precision, model, adapter, groups, out] = &arguments[..] else { bail!("expected six arguments") };
    let precision = if precision == "f32" { Precision::F32 } else { Precision::Bf16 };
    let engine = match device.as_str() {
        "cpu" => Engine::cpu(precision),
        "emulated" => Engine::emulated(precision)?,
        _ => Engine::cuda(0, precision)?,
    };
    let source = Source::locate(model)?;
    let architecture = Architecture::read(&source)?;
    let tokens = ChatTokenizer::load(&source, &architecture, Default::default())?.tokens();
    let base = Base::load(engine, architecture.clone(), tokens, &WeightFiles::open(&source, &architecture)?)?;
    let adapter = Adapter::from_peft(Path::new(adapter), &architecture)?;
    // Small limits, so that batches, chunks and recomputation all take part.
    let (shape, limits) = (
        adapter.shape,
        Limits {
            micro_batch_tokens: 40,
            group_tokens: 250,
            kept_tokens: 30,
            cache_tokens: 0,
            states: 0,
            rows: 0,
            reused_tokens: 0,
            head_rows: 7,
        },
    );
    let policy = Policy::new(Arc::new(base), Some(adapter), limits)?;

    let Groups { temperature, clip, per_sequence, kl, groups } = serde_json::from_slice(&fs::read(groups)?)?;
    let continuation = |(ids, weight, before, logprobs)| Continuation {
        ids,
        weight,
        sampled: Some(Sampled { logprobs, before: Some(before) }),
        given: vec![],
    };
    let example = |(prompt, answers): (_, Vec<Answer>)| Example {
        prompt,
        continuations: answers.into_iter().map(continuation).collect(),
    };
    let examples: Vec<Example> = groups.into_iter().map(example).collect();
    let gradient = policy.gradient(&examples, &Loss { temperature, clip, per_sequence, kl, ..Loss::SUPERVISED })?;
    for (name, bytes) in
        Adapter::from_values(&architecture, shape, gradient.values()?)?.to_peft(&architecture, model)?.files
    {
        fs::write(Path::new(out).join(name), bytes)?;
    }
    Ok(())
}
