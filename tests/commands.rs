use crate::support::{Lab, text};
use serde_json::{Value, json};

pub fn logprobs(lab: &Lab, model: &str) -> Vec<f64> {
    let line: Value =
        serde_json::from_str(&lab.run(&format!("score {model} --data chats.jsonl --device cpu"))).unwrap();
    // The reply's own "<end>" is text, and so three unknown words; only the template's is the end token.
    assert_eq!(line["ids"], json!([1, 1, 1, 1, 1, 1, 0]));
    line["logprobs"].as_array().unwrap().iter().map(|logprob| logprob.as_f64().unwrap()).collect()
}

#[test]
fn sft_teaches_a_reply_and_generate_gives_it_back() {
    let lab = Lab::new();
    lab.run("sft --backbone model --data chats.jsonl --steps 10 --batch 2 --lr 0.01 --out lora");
    let [before, after] =
        ["--backbone model", "--backbone model --adapter lora"].map(|model| logprobs(&lab, model).iter().sum::<f64>());
    assert!(after > before + 1.0, "{before} {after}");
    assert_eq!(lab.run("generate --backbone model --adapter lora --prompt Go --max-new-tokens 2"), "??\n");
}

#[test]
fn exports_give_the_runs_logprobs_and_not_the_bases() {
    let lab = Lab::new();
    lab.run("TRAIN --contexts problems.jsonl --steps 3 --out run");
    lab.run("export run --out lora");
    lab.run("export run --out merged --merge");
    assert!(
        String::from_utf8_lossy(&lab.bytes("lora/adapter_model.safetensors"))
            .contains("base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight")
    );
    let trained = logprobs(&lab, "--run run");
    assert_eq!(logprobs(&lab, "--backbone model --adapter lora"), trained);
    assert!(logprobs(&lab, "--backbone merged").iter().zip(&trained).all(|(a, b)| (a - b).abs() < 1e-5));
    assert!(logprobs(&lab, "--backbone model").iter().zip(&trained).any(|(a, b)| (a - b).abs() > 1e-3));
}

#[test]
fn bench_reports_its_fields_with_real_or_random_weights() {
    let lab = Lab::new();
    for weights in ["--profile", "--random-weights"] {
        let report: Value = serde_json::from_str(
            &lab.run(&format!("bench --backbone model --n 2 --m 3 --prompt-tokens 9 --new-tokens 5 --json {weights}")),
        )
        .unwrap();
        assert!(
            ["generate_s", "update_s", "step_s", "peak_rss_mib"]
                .iter()
                .all(|field| report[field].as_f64().unwrap() > 0.0)
        );
        assert_eq!(report["kernels"]["update"]["project_backward"].is_number(), weights == "--profile");
        assert_eq!(report["reused_tokens"], 2 * 3 * 5);
        std::fs::write(lab.path("model/model.safetensors"), "").unwrap();
    }
}

#[test]
fn a_dry_run_plans_the_large_models_for_one_card_from_their_configs_alone() {
    let lab = Lab::new();
    for (family, layers, hidden, feed_forward, heads, kv_heads, vocabulary, weights) in [
        ("qwen2", 28, 3584, 18_944, 28, 4, 152_064, "14.4 GiB"),
        ("llama", 32, 4096, 14_336, 32, 8, 128_256, "15.2 GiB"),
    ] {
        lab.write(
            "large/config.json",
            json!({"model_type": family, "num_hidden_layers": layers, "hidden_size": hidden,
            "intermediate_size": feed_forward, "num_attention_heads": heads, "num_key_value_heads": kv_heads,
            "vocab_size": vocabulary, "max_position_embeddings": 32_768, "torch_dtype": "bfloat16"}),
        );
        let output = lab.exits(0, "train --domain or --backbone large --dry-run --device cuda:99");
        let (settings, plan) = (text(&output.stdout).parse::<toml::Table>().unwrap(), text(&output.stderr));
        assert!(plan.contains(weights) && plan.contains("fits in 74.5 GiB"), "{plan}");
        assert_eq!(
            [&settings["or"]["format"], &settings["or"]["verifier"]].map(|value| value.as_str().unwrap()),
            ["python", "reference"]
        );
        assert_eq!(
            [&settings["steps"], &settings["replay"]["every"]].map(|value| value.as_integer().unwrap()),
            [6 * 188, 188]
        );
        lab.says(
            0,
            "train --domain or --backbone large --dry-run --device cuda:99 --set memory.limit_gib=37.2",
            "fits in 37.2 GiB",
        );
        lab.says(2, "train --domain or --backbone large --dry-run --set memory.limit_gib=16", "cannot fit in memory");
    }
    let on_a_gpu = "train --domain or --backbone large --dry-run --device cuda:99";
    lab.edit_json("large/config.json", "model_type", "qwen3_5_text");
    lab.edit_json("large/config.json", "linear_key_head_dim", 256);
    lab.says(2, on_a_gpu, "at most 128 wide, not 256");
    lab.edit_json("large/config.json", "head_dim", 512);
    lab.says(2, on_a_gpu, "up to 256, not 512");
    assert!(!lab.path("runs").exists());
}

#[test]
fn without_python_doctor_says_how_to_mend_it_and_lp_still_trains() {
    let lab = Lab::new();
    let without_python = |words: &str| {
        lab.command(words)
            .env("PATH", "/nowhere")
            .env("HOME", lab.path("home"))
            .env_remove("XDG_CACHE_HOME")
            .output()
            .unwrap()
    };
    let doctor = without_python("doctor");
    assert!(doctor.status.code() == Some(1) && text(&doctor.stdout).contains("python3-venv"));
    assert!(without_python("TRAIN --contexts problems.jsonl --steps 1").status.success());
}
