//! How far FP8 moves the sampler's log-probabilities from the trainer's. A CPU imitates its rounding.
//!
//! Arguments: MODEL

use anyhow::{Context, Result};
use std::{env, sync::Arc};
use stretch_model::*;

const PROMPTS: [&str; 4] = [
    "A farm has 12 cows and buys 7 more each year. How many has it after 5 years? Think step by step.",
    "Write a PuLP program that maximises 3x + 5y subject to 2x + 8y <= 35, for whole numbers x and y.",
    "You want to buy a bicycle that is listed at $300. Write your first message to the seller.",
    "Explain why the sky is blue.",
];
const CLIP: f32 = 0.2;

fn measure(name: &str, fast: FastPaths, source: &Source) -> Result<()> {
    let architecture = Architecture::read(source)?;
    let tokenizer = ChatTokenizer::load(source, &architecture, Default::default())?;
    let work =
        Workload { prompt_tokens: 128, new_tokens: 128, group: 8, prompts: PROMPTS.len(), ..Workload::default() };
    let limits =
        Plan::new(&architecture, Hardware { gpu: false, precision: Precision::Bf16, fast, bytes: u64::MAX }, work)
            .limits;
    let files = WeightFiles::open(source, &architecture)?;
    let base =
        Base::load(Engine::cpu(Precision::Bf16).with_fast_paths(fast), architecture, tokenizer.tokens(), &files)?;
    let policy = Policy::new(Arc::new(base), None, limits)?;

    let mut requests = Vec::new();
    for (text, first_key) in PROMPTS.into_iter().zip((0..).step_by(work.group)) {
        requests.push(Request::new(tokenizer.prompt(&[("user", text)])?, (first_key..).take(work.group).collect()));
    }
    let stop_tokens = tokenizer.stop_tokens();
    let sampling = Sampling {
        temperature: 1.0,
        max_new_tokens: work.new_tokens,
        stop_tokens,
        retain: Retain::Nothing,
        cut: Cut::NONE,
    };
    let mut log_ratios = Vec::new();
    for (request, traces) in requests.iter().zip(policy.sample(&requests, &sampling)?) {
        for trace in traces {
            let trainers = policy.logprobs(&request.prompt, &trace.ids)?;
            log_ratios.extend(trainers.iter().zip(&trace.logprobs).map(|(trainer, sampler)| trainer - sampler));
        }
    }
    let tokens = log_ratios.len();
    let mean = |of: fn(f32) -> f32| log_ratios.iter().copied().map(of).sum::<f32>() / tokens as f32;
    let gap = mean(f32::abs);
    let kl = mean(|log_ratio| log_ratio.exp() - 1.0 - log_ratio);
    let clipped = 100.0 * mean(|log_ratio| f32::from((log_ratio.exp() - 1.0).abs() > CLIP));
    println!(
        "{name}: over {tokens} tokens, a mean gap of {gap:.4}, a KL of {kl:.5}, and {clipped:.1}% beyond the clip"
    );
    Ok(())
}

fn main() -> Result<()> {
    let source = Source::locate(&env::args().nth(1).context("expected a model")?)?;
    measure("bf16", FastPaths::NONE, &source)?;
    measure("FP8", FastPaths::NONE.with(FastPath::Fp8), &source)
}
