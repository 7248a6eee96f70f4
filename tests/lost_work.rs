//! No command overwrites what a run has learned, or passes off one model or data file as another.

use crate::support::{Lab, text};
use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, path::Path, path::PathBuf};

const TRAIN: &str = "TRAIN --contexts problems.jsonl --steps 4 --set checkpoint.every=1";

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

fn halfway() -> Lab {
    let lab = Lab::new();
    lab.run(&format!("{TRAIN} --out whole"));
    lab.run(&format!("{TRAIN} --stop-after 2 --out run"));
    lab
}

fn alter_a_weight(lab: &Lab) {
    let mut bytes = lab.bytes("model/model.safetensors");
    *bytes.iter_mut().nth_back(3).unwrap() ^= 1;
    fs::write(lab.path("model/model.safetensors"), bytes).unwrap();
}

#[test]
fn a_resume_without_checkpoints_is_refused_and_touches_nothing() {
    let lab = halfway();
    for step in [1, 2] {
        fs::remove_file(lab.path(&format!("run/checkpoints/step-00000{step}.ckpt"))).unwrap();
    }
    fs::remove_dir_all(lab.path("whole/checkpoints")).unwrap();
    for run in ["run", "whole"] {
        let before = files(&lab.path(run));
        lab.says(2, &format!("train --resume {run}"), "no checkpoint");
        assert!(files(&lab.path(run)) == before);
    }
}

#[test]
fn a_torn_line_is_dropped() {
    let lab = halfway();
    for log in ["run/metrics.jsonl", "run/transcripts.jsonl"] {
        let bytes = lab.bytes(log);
        fs::write(lab.path(log), &bytes[..bytes.len() - 9]).unwrap();
    }
    lab.run("report run");
    lab.run("train --resume run --stop-after 3");
    lab.run("train --resume run");
    assert_eq!(lab.metric("run", "/step"), [1, 3, 4]);
    assert_eq!(lab.lines("run/transcripts.jsonl").len() + 1, lab.lines("whole/transcripts.jsonl").len());
    assert!(lab.adapter("run") == lab.adapter("whole"));
}

#[test]
fn a_diverged_adapter_is_never_saved() {
    let lab = Lab::new();
    let reckless = "--set optim.lr=1 --set optim.weight_decay=1 --set replay.lambda=1000 --set replay.batch=1";
    let third_step_replays = "--set replay.every=3 --set optim.schedule=constant";
    lab.run(&format!("{TRAIN} {reckless} {third_step_replays} --stop-after 2 --out run"));
    let before = lab.adapter("run");
    lab.says(1, "train --resume run", "the adapter has diverged");
    assert!(lab.adapter("run") == before && !lab.path("run/checkpoints/step-000003.ckpt").exists());
}

#[test]
fn a_lost_adapter_comes_back_from_the_checkpoint() {
    let lab = halfway();
    let before = lab.adapter("whole");
    fs::remove_dir_all(lab.path("whole/adapter")).unwrap();
    lab.run("export whole --out exported");
    assert!(lab.bytes("exported/adapter_model.safetensors") == before);
    lab.run("train --resume whole");
    assert!(lab.adapter("whole") == before);
}

#[test]
fn other_weights_in_the_backbones_folder_are_refused() {
    let lab = halfway();
    let eval = "eval --domain or --data problems.jsonl --backbone model --set or.format=lp --set sampling.max_new_tokens=2 --out scores";
    lab.run(eval);
    alter_a_weight(&lab);
    for words in ["train --resume run", "export run --out exported"] {
        lab.says(2, words, "the model that was then in");
    }
    lab.says(2, eval, "backbone_sha256");
    alter_a_weight(&lab);
    lab.run(eval);
    fs::remove_file(lab.path("run/checkpoints/fingerprints.json")).unwrap();
    lab.run("train --resume run");
    lab.assert_same_run("whole", "run");
}

#[test]
fn a_sweep_refuses_to_compare_arms_on_other_contexts_or_weights() {
    let lab = Lab::new();
    let sweep = "sweep tiny.toml --set contexts=problems.jsonl --set steps=1 --seeds 1 --out out --ablations";
    lab.run(&format!("{sweep} full"));
    let problems = text(&lab.bytes("problems.jsonl"));
    lab.write("problems.jsonl", problems.replace("chairs", "beds"));
    lab.says(2, &format!("{sweep} static"), "the contexts that were then in");
    lab.write("problems.jsonl", problems);
    alter_a_weight(&lab);
    lab.says(2, &format!("{sweep} full,static"), "the model that was then in");
    alter_a_weight(&lab);
    lab.run(&format!("{sweep} full,static"));
}

#[test]
fn an_export_can_be_shared() {
    let lab = halfway();
    lab.run("export run --merge --out merged");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode();
    assert!(files(&lab.path("merged")).keys().all(|path| mode(path) == mode(&lab.path("tiny.toml"))));
    let card = text(&lab.bytes("merged/README.md"));
    assert!(
        !card.contains("base_model:") && !card.contains(lab.path("model").parent().unwrap().to_str().unwrap()),
        "{card}"
    );
}
