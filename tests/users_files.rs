//! Nothing of the user's is overwritten or published, and a stored setting is one that the user chose.

use crate::{
    grpo::{grpo, lab},
    support::text,
};
use std::fs;

const RUN: &str = "--data train.jsonl --eval-data validation.jsonl --reward rewards.py:right";

#[test]
fn a_folder_that_holds_a_name_which_the_command_writes_is_refused() {
    let lab = lab(&["1 "]);
    lab.write("sweep.toml", "ablations = ['full']\nseeds = [1]\ndomain = 'math'\nbackbone = 'model'");
    let evaluate = "eval --domain or --data problems.jsonl --backbone model";
    for (number, (command, name)) in [
        (&*grpo(RUN), "report.html"),
        (&*grpo(RUN), "best"),
        ("sweep sweep.toml", "results.md"),
        (evaluate, "protocol.json"),
    ]
    .into_iter()
    .enumerate()
    {
        fs::create_dir(lab.path(&format!("out{number}"))).unwrap();
        lab.write(&format!("out{number}/{name}"), "{}");
        lab.says(2, &format!("{command} --out out{number}"), &format!("already holds a {name}"));
        assert_eq!(lab.bytes(&format!("out{number}/{name}")), b"{}");
    }
}

#[test]
fn an_export_holds_neither_code_nor_rows() {
    let lab = lab(&["1 "]);
    lab.run(&grpo(&format!("{RUN} --steps 1 --out run")));
    lab.run("export run --out lora");
    assert!(!lab.path("lora/domain.py").exists() && lab.path("lora/chat_template.jinja").exists());
    assert!(!text(&lab.bytes("lora/README.md")).contains("word "));
}

#[test]
fn a_fork_works_out_its_own_length_and_leaves_scores_of_another_scale_behind() {
    let lab = lab(&["1 ", "2 "]);
    lab.run(&grpo(&format!("{RUN} --out run")));
    lab.run("train --fork run --set epochs=3 --set grpo.weights=[0.01] --out fork");
    let summary = lab.json("fork/summary.json");
    let heldout = &summary["heldout"];
    assert!(summary["steps"] == 6 && heldout["base"]["score"].is_null(), "{summary}");
    assert!(heldout["best"]["score"].as_f64().unwrap() <= 0.0101 && heldout["final"]["accuracy"].as_f64() > Some(0.2));
}

#[test]
fn the_best_step_is_exported_and_restored_where_a_kill_left_an_older_one_in_its_folder() {
    let lab = lab(&["1 ", "2 "]);
    lab.run(&grpo(&format!("{RUN} --steps 6 --set eval.during=0 --out run")));
    let best = "run/best/adapter_model.safetensors";
    assert!(lab.bytes(best) == lab.adapter("run"));
    fs::copy(lab.path("run/warmup/adapter_model.safetensors"), lab.path(best)).unwrap();
    lab.run("export run --step best --out lora");
    assert!(lab.bytes("lora/adapter_model.safetensors") == lab.adapter("run"));
    lab.run("train --resume run");
    assert!(lab.bytes(best) == lab.adapter("run"));
}

#[test]
fn a_run_keeps_to_its_commit_of_a_hub_model() {
    let lab = lab(&["1 ", "2 "]);
    let repository = lab.path("hub/models--owner--model");
    let [first, second] = ["a", "b"].map(|digit| digit.repeat(40));
    fs::create_dir_all(repository.join("refs")).unwrap();
    fs::create_dir_all(repository.join("snapshots").join(&second)).unwrap();
    fs::rename(lab.path("model"), repository.join("snapshots").join(&first)).unwrap();
    fs::write(repository.join("refs/main"), &first).unwrap();
    lab.run(&grpo(&format!("{RUN} --stop-after 1 --out run")).replace("--backbone model", "--backbone owner/model"));

    fs::write(repository.join("refs/main"), second).unwrap();
    lab.run("train --resume run");
    lab.run("export run --out lora");
    assert!(text(&lab.bytes("lora/README.md")).contains(&first));
}
