//! Counts the launches, and the bytes that they move, in a decode step and an update. No GPU is needed.
//!
//! Arguments: MODEL_DIR, of which only config.json is read

use anyhow::{Context, Result};
use std::{env, sync::Arc};
use stretch_model::*;

const PROMPTS: u32 = 8;
const GROUP: u64 = 8;
const PROMPT_TOKENS: u32 = 512;
const NEW_TOKENS: usize = 512;

fn print(paths: &str, work: &str, Counts { launches, bytes }: Counts) {
    println!("{paths:<8}{work:<14}{launches:>8} launches {:>9.2} GB", bytes as f64 / 1e9);
}

fn count(name: &str, fast: FastPaths, architecture: &Architecture) -> Result<()> {
    let counter = Arc::new(Counter::default());
    let base = Base::random(Engine::counted(counter.clone(), fast), architecture.clone())?;
    let adapter = Adapter::fresh(architecture, LoraShape { rank: 16, alpha: 32.0 }, 0)?;
    let group_tokens = PROMPT_TOKENS as usize + GROUP as usize * NEW_TOKENS;
    let limits = Limits {
        micro_batch_tokens: group_tokens,
        group_tokens,
        kept_tokens: group_tokens,
        cache_tokens: 2 * PROMPTS as usize * group_tokens,
        states: 72,
        rows: 64,
        reused_tokens: 0,
        head_rows: 1024,
    };
    let policy = Policy::new(Arc::new(base), Some(adapter), limits)?;

    // The difference between two lengths is the step halfway through an answer.
    let request = |first: u32| Request::new((first..first + PROMPT_TOKENS).collect(), (0..GROUP).collect());
    let requests: Vec<Request> = (0..PROMPTS).map(request).collect();
    let sample = |max_new_tokens| {
        counter.take();
        policy.sample(
            &requests,
            &Sampling { temperature: 1.0, max_new_tokens, stop_tokens: &[], retain: Retain::Nothing, cut: Cut::NONE },
        )?;
        anyhow::Ok(counter.take())
    };
    let shorter = sample(NEW_TOKENS / 2)?;
    let longer = sample(NEW_TOKENS / 2 + 1)?;
    print(
        name,
        "a decode step",
        Counts { launches: longer.launches - shorter.launches, bytes: longer.bytes - shorter.bytes },
    );

    let answer =
        |token| Continuation { ids: vec![token as u32; NEW_TOKENS], weight: 1.0, sampled: None, given: vec![] };
    let group = Example { prompt: (0..PROMPT_TOKENS).collect(), continuations: (0..GROUP).map(answer).collect() };
    policy.gradient(&[group], &Loss::SUPERVISED)?;
    print(name, "a group's update", counter.take());
    Ok(())
}

fn main() -> Result<()> {
    let architecture = Architecture::read(&Source::locate(&env::args().nth(1).context("expected a model")?)?)?;
    count("twins", FastPaths::NONE.with(FastPath::FusedLora), &architecture)?;
    count("fast", FastPaths::default(), &architecture)?;
    count("FP8", FastPaths::default().with(FastPath::Fp8), &architecture)
}
