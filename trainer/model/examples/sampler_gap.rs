//! What the sampler's rounding does to GRPO's gradient, in bf16 and in FP8. A CPU imitates what it lacks.
//!
//! Arguments: MODEL

use anyhow::{Context, Result};
use std::{env, sync::Arc};
use stretch_model::*;

const PROMPT: &str = "Write a long story about a farmer who plans the year's crops.";
const ANSWER_TOKENS: usize = 450;
const ADVANTAGES: [f32; 4] = [1.0, -1.0, 1.0, -1.0];
const LORA: LoraShape = LoraShape { rank: 16, alpha: 32.0 };
const TOKEN_LOSS: Loss = Loss { clip: [0.2; 2], ..Loss::SUPERVISED };
const SEQUENCE_LOSS: Loss = Loss { per_sequence: true, ..TOKEN_LOSS };

fn load(source: &Source, engine: Engine) -> Result<(Policy, Vec<u32>)> {
    let architecture = Architecture::read(source)?;
    let tokenizer = ChatTokenizer::load(source, &architecture, Default::default())?;
    let prompt = tokenizer.prompt(&Chat::new(&[("user", PROMPT)]))?;
    let work = Workload {
        prompt_tokens: prompt.len(),
        new_tokens: ANSWER_TOKENS,
        group: ADVANTAGES.len(),
        prompts: 1,
        lora: Some(LORA),
        optimisers: 1,
        reuse_gib: 4.0,
        ..Workload::default()
    };
    let hardware = Hardware { gpu: false, precision: Precision::Bf16, fast: engine.fast_paths(), bytes: u64::MAX };
    let limits = Plan::new(&architecture, hardware, work).limits;
    let adapter = Adapter::fresh(&architecture, LORA, 0)?;
    let files = WeightFiles::open(source, &architecture)?;
    let base = Base::load(engine, architecture, tokenizer.tokens(), &files)?;
    Ok((Policy::new(Arc::new(base), Some(adapter), limits)?, prompt))
}

fn sample(policy: &Policy, prompt: Vec<u32>) -> Result<Example> {
    let request = Request::new(prompt.clone(), (0..).take(ADVANTAGES.len()).collect());
    let sampling = Sampling {
        temperature: 1.0,
        max_new_tokens: ANSWER_TOKENS,
        stop_tokens: &[],
        retain: Retain::Activations,
        cut: Cut::NONE,
    };
    let mut continuations = Vec::new();
    for (trace, weight) in policy.sample(&[request], &sampling)?.into_iter().flatten().zip(ADVANTAGES) {
        let sampled = Some(Sampled::on_policy(trace.logprobs));
        continuations.push(Continuation { ids: trace.ids, weight, sampled, given: Vec::new() });
    }
    Ok(Example { prompt, continuations })
}

/// The same answers, with the sampler's numbers taken for the trainer's. The gap then lands in the clipped ratio.
fn with_one_ratio(mut example: Example) -> Example {
    for sampled in example.continuations.iter_mut().filter_map(|answer| answer.sampled.as_mut()) {
        sampled.before = Some(sampled.logprobs.clone());
    }
    example
}

fn percent_off(actual: &Gradient, expected: &Gradient) -> Result<f64> {
    let mut squared_error = 0.0;
    let mut squared_length = 0.0;
    for (actual, expected) in actual.values()?.into_iter().zip(expected.values()?) {
        squared_error += f64::from(actual - expected).powi(2);
        squared_length += f64::from(expected).powi(2);
    }
    Ok(100.0 * (squared_error / squared_length).sqrt())
}

fn print_gap(name: &str, gradient: &Gradient) {
    let Gradient { tokens, logprob_gap, truncated, .. } = gradient;
    println!("{name}: over {tokens} tokens, a mean gap of {logprob_gap:.4}; {:.2}% truncated", 100.0 * truncated);
}

fn main() -> Result<()> {
    let source = Source::locate(&env::args().nth(1).context("expected a model")?)?;

    let (policy, prompt) = load(&source, Engine::cpu_rounding_to_bf16())?;
    let example = sample(&policy, prompt)?;
    // The first gradient takes the sampler's activations, and leaves none for the others.
    let reused = policy.gradient(std::slice::from_ref(&example), &SEQUENCE_LOSS)?;
    let computed = policy.gradient(std::slice::from_ref(&example), &SEQUENCE_LOSS)?;
    let one_ratio = policy.gradient(&[with_one_ratio(example)], &SEQUENCE_LOSS)?;
    print_gap("bf16", &computed);
    println!(
        "The sequence loss without reuse ({} tokens reused) is {:.1}% off that with it ({}). With one ratio, {:.1}%",
        computed.reused_tokens,
        percent_off(&computed, &reused)?,
        reused.reused_tokens,
        percent_off(&one_ratio, &reused)?
    );

    let fp8 = FastPaths::NONE.with(FastPath::Fp8);
    let (policy, prompt) = load(&source, Engine::cpu(Precision::Bf16).with_fast_paths(fp8))?;
    print_gap("FP8", &policy.gradient(&[sample(&policy, prompt)?], &TOKEN_LOSS)?);
    Ok(())
}
