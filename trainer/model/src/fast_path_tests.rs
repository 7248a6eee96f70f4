//! A model with heads that the fast kernels take, on the CUDA path beside the CPU.

use crate::{base::uniform, tests::*, *};
use serde_json::json;
use std::sync::Arc;

fn wide_headed() -> Architecture {
    Architecture::from_json(&json!({"model_type": "qwen2", "num_hidden_layers": 2, "hidden_size": 32, "head_dim": 64,
        "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 50,
        "max_position_embeddings": 64}))
    .unwrap()
}

fn policy_on(engine: Engine) -> Policy {
    let architecture = wide_headed();
    let adapter = Adapter::from_values(&architecture, LORA, uniform(5, LORA.parameters(&architecture), 0.2)).unwrap();
    Policy::new(Arc::new(Base::random(engine, architecture).unwrap()), Some(adapter), LIMITS).unwrap()
}

/// The gap between its sampler and the CPU's trainer, and how far its gradient is from the CPU's, by length.
fn errors(engine: Engine) -> (f64, f32) {
    let (cpu, gpu) = (policy_on(Engine::cpu(Precision::F32)), policy_on(engine));
    let loss = Loss { clip: [0.9; 2], ..GRPO };
    let gap = cpu.gradient(&sampled_examples(&gpu), &loss).unwrap().logprob_gap;
    let examples = sampled_examples(&cpu);
    let [expected, actual] = [cpu, gpu].map(|policy| flat(&policy.gradient(&examples, &loss).unwrap()));
    let squared_error: f32 = expected.iter().zip(&actual).map(|(e, a)| (e - a).powi(2)).sum();
    (gap, (squared_error / expected.iter().map(|e| e * e).sum::<f32>()).sqrt())
}

fn is_sound((gap, gradient_error): (f64, f32)) -> bool {
    gap < 0.02 && gradient_error < 0.03
}

#[test]
fn the_fast_cuda_path_samples_and_trains_as_the_cpu_does() {
    for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
        let plain = errors(engine.clone().with_fast_paths(FastPaths::NONE));
        let fast = errors(engine.clone());
        assert!(is_sound(plain) && is_sound(fast), "{plain:?} {fast:?}");
        if !engine.has_fp8() {
            continue;
        }
        let fp8 = errors(engine.with_fast_paths(FastPaths::default().with(FastPath::Fp8)));
        // FP8 moves what is sampled, and not the update.
        assert!(fast.0 < fp8.0 && fp8.0 < 0.15 && fp8.1 == fast.1, "{fp8:?}");
    }
}

#[test]
fn with_a_broken_fast_kernel_a_step_goes_on_correctly_on_its_twin() {
    if std::env::var_os("STRETCH_TEST_DEVICE").is_some() {
        return;
    }
    for (fault, path) in [
        ("flash_attention: dq lacks its mean", FastPath::FlashAttention),
        ("mma_decode: swapped halves", FastPath::MmaDecode),
    ] {
        let broken = Engine::emulated_with_fault(fault).unwrap();
        assert!(!is_sound(errors(broken.clone())), "{fault}");
        let (checked, _) = broken.checked(wide_headed().widths()).unwrap();
        assert_eq!(checked.fast_paths(), FastPaths::default().without(path));
        assert!(is_sound(errors(checked)), "{fault}");
    }
}

#[test]
fn the_check_of_the_loaded_sampler_passes_on_sound_kernels_and_sees_a_broken_one() {
    for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
        assert!(policy_on(engine).sampler_gap().unwrap() < 0.02);
    }
    if std::env::var_os("STRETCH_TEST_DEVICE").is_none() {
        let broken = Engine::emulated_with_fault("mma_decode: swapped halves").unwrap();
        assert!(policy_on(broken).sampler_gap().unwrap() > 0.05);
    }
}
