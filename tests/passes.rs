//! How a step's sampling is divided into passes, and the switches of the GPU's fast paths.

use crate::support::Lab;
use serde_json::{Value, json};

const TRAIN: &str = "TRAIN --contexts problems.jsonl --steps 4 --set stretch.contexts_per_step=6";

fn passes(lab: &Lab, run: &str) -> Vec<u64> {
    lab.metric(run, "/sampling/passes").iter().flat_map(Value::as_u64).collect()
}

#[test]
fn a_cpu_draws_candidates_one_by_one_and_counts_each_token_once() {
    let lab = Lab::new();
    lab.run(&format!("{TRAIN} --out serial"));
    assert!(passes(&lab, "serial").iter().any(|passes| *passes > 4));
    for line in lab.lines("serial/metrics.jsonl") {
        let [steps, rows] = ["decode_steps", "mean_rows"].map(|field| line["sampling"][field].as_f64().unwrap());
        assert_eq!(json!((steps * rows).round() as u64), line["tokens_by_rank"][0]);
    }
}

#[test]
fn turns_that_are_sampled_together_take_two_passes_train_both_roles_and_resume() {
    let lab = Lab::new();
    let together = format!("{TRAIN} --set stretch.turns=together");
    lab.run(&format!("{together} --out whole"));
    lab.run(&format!("{together} --stop-after 2 --out halves"));
    lab.run("train --resume halves");
    lab.assert_same_run("whole", "halves");
    assert_eq!(passes(&lab, "whole"), [2; 4]);
    for role in ["scaffolder", "learner"] {
        assert!(lab.metric("whole", &format!("/{role}/updated")).contains(&json!(true)), "{role}");
    }

    // Where no update comes between the turns, the order makes no difference.
    for turns in ["serial", "together"] {
        let still = "--set optim.scaffolder_lr_scale=0 --set memory.reuse_gib=0";
        lab.run(&format!("{TRAIN} {still} --set stretch.turns={turns} --out {turns}"));
    }
    assert!(lab.adapter("serial") == lab.adapter("together"));
    assert!(lab.bytes("serial/transcripts.jsonl") == lab.bytes("together/transcripts.jsonl"));
}

#[test]
fn the_benchmark_takes_a_whole_step_with_ragged_answers() {
    let lab = Lab::new();
    let bench = "bench --backbone model --random-weights --whole-step --prompt-tokens 12 --new-tokens 6 --json";
    let report = |more: &str| serde_json::from_str::<Value>(&lab.run(&format!("{bench} {more}"))).unwrap();
    let (even, ragged) = (report(""), report("--ragged --set stretch.turns=together"));
    // Questions and their audits, probes, candidates and their audits, and answers.
    let rows = 2 * 64 + 512 + 2 * 8 + 64;
    assert_eq!([&even["generated_tokens"], &even["sampling"]["passes"]], [6 * rows, 6]);
    assert!(ragged["sampling"]["passes"] == 3 && ragged["generated_tokens"].as_u64() < Some(5 * rows));
    let sampled: Value = serde_json::from_str(&lab.run(&bench.replace("--whole-step", "--sample-only"))).unwrap();
    assert!(sampled["generated_tokens"] == 6 * 64 && sampled["logprob_gap"].is_null());
}

#[test]
fn every_command_with_a_model_takes_the_gpu_switches_and_a_cpu_ignores_them() {
    let lab = Lab::new();
    let switches = "--set gpu.flash_attention=false --set gpu.fp8=true";
    for command in
        ["generate --backbone model --prompt Hi --max-new-tokens 3", "score --backbone model --data chats.jsonl"]
    {
        assert_eq!(lab.run(&format!("{command} --device cpu {switches}")), lab.run(&format!("{command} --device cpu")));
        lab.says(2, &format!("{command} --set gpu.flash=false"), "unknown setting");
        lab.says(2, &format!("{command} --set memory.limit_gib=-1"), "memory.limit_gib must be");
        lab.says(2, &format!("{command} --set optim.lr=1"), "only the settings of [gpu] and [memory]");
    }
    lab.run(&format!("sft --backbone model --data chats.jsonl --steps 1 --batch 1 --lr 0.1 --out tuned {switches}"));
}
