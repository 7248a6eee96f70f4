use super::*;
use serde_json::json;

fn card(bytes: u64) -> Hardware {
    Hardware { gpu: true, precision: Precision::Bf16, fast: FastPaths::default(), bytes }
}

#[test]
fn a_plan_for_a_card_shrinks_to_its_limit_or_says_by_how_much_it_cannot() {
    let smollm2 = json!({"model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536,
        "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "max_position_embeddings": 8192});
    let smollm2 = Architecture::from_json(&smollm2).unwrap();
    let lora = Some(LoraShape { rank: 16, alpha: 32.0 });
    let work = Workload {
        prompt_tokens: 512,
        new_tokens: 64,
        group: 6,
        prompts: 12,
        lora,
        optimisers: 3,
        ..Workload::default()
    };
    let check = |mib: u64| Plan::new(&smollm2, card(mib << 20), work).check();
    assert!((4096..8192).all(|mib| check(mib).is_ok()));
    for refusal in (3300..4096).filter_map(|mib| check(mib).err()).map(|error| error.to_string()) {
        let figures: Vec<f64> = refusal.split(' ').filter_map(|word| word.trim_end_matches('.').parse().ok()).collect();
        assert!(figures[0] > figures[1], "{refusal}");
    }
}

#[test]
fn the_7b_preset_fits_23_gib_and_long_answers_fit_80_gb() {
    let qwen = json!({"model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584, "intermediate_size": 18944,
        "num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064, "max_position_embeddings": 32768});
    let qwen = Architecture::from_json(&qwen).unwrap();
    let preset = Workload {
        prompt_tokens: 3072,
        new_tokens: 1024,
        group: 8,
        prompts: 64,
        lora: Some(LoraShape { rank: 16, alpha: 32.0 }),
        optimisers: 3,
        ..Workload::default()
    };
    let long = Workload { new_tokens: 16_384, ..preset };
    let h100 = card(80_000_000_000);
    Plan::new(&qwen, card(23 << 30), preset).check().unwrap();
    Plan::new(&qwen, h100, long).check().unwrap();
    assert!(Plan::new(&qwen, Hardware { fast: FastPaths::NONE, ..h100 }, long).check().is_err());
    assert_eq!(Plan::new(&qwen, h100, Workload { prompts: 128, ..preset }).limits.rows, 1024);
}

#[test]
fn the_newer_families_fit_80_gb_with_long_answers_too() {
    let lora = Some(LoraShape { rank: 16, alpha: 32.0 });
    let preset = Workload {
        prompt_tokens: 3072,
        new_tokens: 1024,
        group: 8,
        prompts: 64,
        lora,
        optimisers: 3,
        ..Workload::default()
    };
    for name in ["qwen3.5-4b", "qwen3.5-9b", "gemma-3-4b", "olmo-3-7b", "phi-4-mini"] {
        for new_tokens in [1024, 16_384] {
            let plan = Plan::new(
                &crate::config::tests::published(name),
                card(80_000_000_000),
                Workload { new_tokens, ..preset },
            );
            assert!(plan.check().is_ok(), "{name}\n{plan}");
            assert_eq!(plan.limits.states > 200, name.starts_with("qwen"), "{name}\n{plan}");
        }
    }
}

#[test]
fn a_plan_promises_only_the_rows_that_it_has_states_for() {
    let qwen = crate::config::tests::published("qwen3.5-4b");
    let cpu = Hardware { gpu: false, ..card(64 << 30) };
    let work = Workload { prompt_tokens: 64, new_tokens: 64, group: 8, prompts: 2, ..Workload::default() };
    let plan = Plan::new(&qwen, cpu, work).to_string();
    assert!(plan.contains("18 states, for up to 16 rows"), "{plan}");
}
