//! Kept checkpoints: their export, the best step, and forks. Also the options of evaluation.

use crate::support::{Lab, PAPERS_REWARD};
use serde_json::Value;

const TRAIN: &str = "TRAIN --domain mine.py --steps 6 --set checkpoint.every=1 --set sampling.max_new_tokens=1";
/// Training pays for a 1, and the held-out questions for anything else.
const TASK: &str = r#"
def contexts(): return [1, 2, 3]
def scaffolder_prompt(context): return [{"role": "user", "content": "word " * context}]
def validate(context, text): return context
def learner_prompt(question): return [{"role": "user", "content": "word " * (1 + question % 3)}]
def grade(question, text): return (text == "1 ") == (question < 10)
def heldout(): return list(range(10, 70))
"#;

fn lab() -> Lab {
    let lab = Lab::with_replies(&["1 ", "2 "]);
    lab.write("mine.py", TASK);
    lab
}

fn exported(lab: &Lab, run: &str, step: &str) -> Vec<u8> {
    lab.run(&format!("export {run} --step {step} --out {run}-{step}"));
    lab.bytes(&format!("{run}-{step}/adapter_model.safetensors"))
}

#[test]
fn any_kept_step_is_exported_and_the_best_outlives_its_checkpoint() {
    let lab = lab();
    // Here the held-out questions pay for what training does.
    lab.write("mine.py", TASK.replace("(text == \"1 \") == (question < 10)", "text == \"1 \""));
    let train = format!("{TRAIN} --set eval.size=60 --set eval.during=5 --set optim.lr=0.02");
    lab.run(&format!("{train} --set checkpoint.keep=0 --out all"));
    lab.run(&format!("{train} --set checkpoint.keep=1 --out one"));
    lab.run(&format!("{train} --stop-after 2 --out two"));
    assert!(exported(&lab, "all", "2") == lab.adapter("two"));

    let heldout = &lab.json("one/summary.json")["heldout"];
    let points = heldout["during"].as_array().unwrap().iter().chain([&heldout["after_warmup"], &heldout["final"]]);
    let highest = points.map(|point| point["score"].as_f64().unwrap()).fold(0.0, f64::max);
    let best = &heldout["best"];
    assert!(best["score"] == highest && best["chosen_on"] == "validation" && best["step"] != 0, "{heldout}");
    lab.run(&format!("{train} --stop-after {} --out best", best["step"]));
    assert!(exported(&lab, "one", "best") == lab.adapter("best"));
    let lost = if best["step"] == 1 { 2 } else { 1 };
    lab.says(2, &format!("export one --step {lost} --out lost"), "those kept are of steps 6.");
}

#[test]
fn the_best_is_the_start_where_training_only_does_harm() {
    let lab = lab();
    lab.run(&format!("{TRAIN} {PAPERS_REWARD} --set eval.size=60 --set optim.lr=0.05 --out run"));
    assert!(exported(&lab, "run", "best") == lab.bytes("run/warmup/adapter_model.safetensors"));
    lab.run(&format!("{TRAIN} --set eval.size=0 --out blind"));
    lab.says(2, "export blind --step best --out none", "no held-out score");
}

#[test]
fn a_fork_without_changes_repeats_its_run_and_one_with_changes_leaves_it() {
    let lab = lab();
    lab.run(&format!("{TRAIN} --set checkpoint.keep=0 --set optim.kl=0.1 --set optim.kl_from=start --out run"));
    let before = lab.bytes("run/metrics.jsonl");
    lab.run("train --fork run --step 3 --out same");
    lab.assert_same_run("run", "same");

    lab.run("train --fork run --step 3 --set optim.lr=0.1 --steps 8 --out longer");
    assert_eq!(lab.metric("longer", "/step").len(), 8);
    assert_eq!(lab.lines("longer/metrics.jsonl")[..3], lab.lines("run/metrics.jsonl")[..3]);
    assert!(lab.metric("longer", "/lr")[3] != lab.metric("run", "/lr")[3] && lab.bytes("run/metrics.jsonl") == before);

    for (arguments, cause) in [
        ("--set lora.rank=8 --out new", "cannot change lora.rank"),
        ("--step 9 --out new", "no checkpoint"),
        ("--steps 2 --out new", "the fork is at 6"),
        ("--out same", "already holds"),
    ] {
        lab.says(2, &format!("train --fork run {arguments}"), cause);
        assert!(!lab.path("new").exists());
    }
}

#[test]
fn samples_differ_and_go_on_from_fewer_unless_top_k_leaves_one_token() {
    let lab = lab();
    let eval = "eval --domain mine.py --backbone model --set sampling.max_new_tokens=1";
    lab.run(&format!("{eval} --samples 2 --out grown"));
    lab.run(&format!("{eval} --samples 4 --out grown"));
    lab.run(&format!("{eval} --samples 4 --out whole"));
    assert!(lab.bytes("grown/results.jsonl") == lab.bytes("whole/results.jsonl"));
    let correct = |line: &Value| line["samples"].as_array().unwrap().iter().filter(|right| **right == true).count();
    let counts: Vec<usize> = lab.lines("whole/results.jsonl").iter().map(correct).collect();
    let at = |k: &str| lab.json("whole/summary.json")["pass_at_k"][k].as_f64().unwrap();
    assert!((at("1") - counts.iter().sum::<usize>() as f64 / 240.0).abs() < 1e-9 && at("1") < at("4"));
    assert!((at("4") - counts.iter().filter(|count| **count > 0).count() as f64 / 60.0).abs() < 1e-9);

    let dialogues = |out: &str| {
        Vec::from_iter(lab.lines(&format!("{out}/results.jsonl")).into_iter().map(|line| line["dialogue"].clone()))
    };
    lab.run(&format!("{eval} --set eval.temperature=0 --out greedy"));
    for (out, cut) in [("k", "eval.top_k=1"), ("p", "eval.top_p=0.01")] {
        lab.run(&format!("{eval} --set {cut} --out {out}"));
        assert!(dialogues(out) == dialogues("greedy") && dialogues(out) != dialogues("whole"));
    }
    lab.says(2, &format!("{eval} --samples 2 --set eval.temperature=0 --out none"), "above 0");
}
