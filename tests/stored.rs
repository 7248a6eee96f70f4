//! What earlier releases stored must open. Nothing under fixtures/ is ever changed: a new format gets a new folder.

use crate::support::{Lab, text};
use serde_json::Value;
use std::{fs, path::Path, process::Command};
use stretch_loopback::{Response, Server};

fn copy_fixtures(folder: &str, lab: &Lab) {
    let fixtures = format!("{}/tests/fixtures/{folder}/.", env!("CARGO_MANIFEST_DIR"));
    assert!(Command::new("cp").args(["-r", &fixtures]).arg(lab.path(".")).status().unwrap().success());
}

/// What 72ab8b1 stored.
fn format_1() -> Lab {
    let lab = Lab::new();
    copy_fixtures("format-1", &lab);
    lab
}

/// What 648bed6 stored, with the same tiny model.
fn format_1_with_more_keys() -> Lab {
    let lab = format_1();
    copy_fixtures("format-1-648bed6", &lab);
    let home = lab.path(".").canonicalize().unwrap();
    move_home(&home, &home);
    lab
}

/// The fixtures were made in /lab, and name their model and their files there.
fn move_home(folder: &Path, home: &Path) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            move_home(&path, home);
        } else if path.ends_with("config.toml") || path.ends_with("protocol.json") {
            let moved = fs::read_to_string(&path).unwrap().replace("/lab/", &format!("{}/", home.display()));
            fs::write(&path, moved).unwrap();
        }
    }
}

/// The lines in which a resume says what has changed since the run's release.
fn changes_told(lab: &Lab, run: &str) -> Vec<String> {
    let log = text(&lab.exits(0, &format!("train --resume {run}")).stderr);
    log.lines().filter(|line| line.contains("An earlier release")).map(String::from).collect()
}

/// Its header, and its arrays: the adapter, and then two moments for each optimiser.
fn checkpoint(lab: &Lab, step: usize) -> (Value, Vec<Vec<f32>>) {
    let bytes = lab.bytes(&format!("run/checkpoints/step-{step:06}.ckpt"));
    let (line, data) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1);
    let header: Value = serde_json::from_slice(line).unwrap();
    let numbers: Vec<f32> = data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let arrays = numbers.chunks_exact(header["parameters"].as_u64().unwrap() as usize).map(Vec::from).collect();
    (header, arrays)
}

#[test]
fn a_run_in_format_1_gives_its_scores_and_resumes_with_all_its_state() {
    let lab = format_1();
    let numbers = |score: &str| {
        serde_json::from_value::<Vec<f64>>(serde_json::from_str::<Value>(score).unwrap()["logprobs"].take()).unwrap()
    };
    let scores_as = |expected: &str| {
        let (found, expected) =
            (numbers(&lab.run("score --run run --data chats.jsonl")), numbers(&text(&lab.bytes(expected))));
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4),
            "{found:?}"
        );
    };
    scores_as("scores-after-2-steps.json");
    lab.run("report run");
    lab.run("export run --out lora");
    let before = lab.bytes("run/transcripts.jsonl");
    assert_eq!(changes_told(&lab, "run").len(), 3);
    let settings = lab.run("train --resume run --dry-run");
    assert!(settings.contains("ask = \"nothing\""), "the run had no curriculum, and must gain none");
    // The third step is today's, which checks questions against base models. It must build on all that was stored.
    let (old, old_arrays) = checkpoint(&lab, 2);
    let (new, new_arrays) = checkpoint(&lab, 3);
    for optimiser in 0..3 {
        let [old_steps, new_steps] = [&old, &new].map(|header| header["optimiser_steps"][optimiser].as_i64().unwrap());
        let decay = 0.999f32.powi((new_steps - old_steps) as i32);
        let squares = old_arrays[2 + 2 * optimiser].iter().zip(&new_arrays[2 + 2 * optimiser]);
        assert!(new_steps >= old_steps && squares.into_iter().all(|(old, new)| *new >= 0.9999 * decay * old));
    }
    assert!(old_arrays[4].iter().any(|square| *square > 0.0) && new_arrays[0] != old_arrays[0]);
    let [kept, now] = [&old, &new].map(|header| header["progress"]["buffer"]["answers"].as_array().unwrap());
    assert!(!kept.is_empty() && kept.iter().all(|example| now.contains(example)));
    assert!(lab.metric("run", "/replay/steps")[2].as_u64() > Some(0));
    assert!(lab.metric("run", "/step") == [1, 2, 3] && lab.bytes("run/transcripts.jsonl").starts_with(&before));
}

#[test]
fn a_duel_in_format_1_resumes_with_no_call_and_keeps_its_ratings() {
    let lab = format_1();
    let (before, calls) = (lab.json("duel/leaderboard.json"), lab.bytes("duel/calls.jsonl"));
    lab.run("report duel");
    let ranked: Value = serde_json::from_str(&lab.run("rank duel --json")).unwrap();
    let server = Server::start(|_| Response::Drop);
    lab.write("duel.toml", text(&lab.bytes("duel.toml")).replace("URL", &server.url));
    lab.run("duel duel.toml --out duel");
    assert!(server.requests().is_empty() && calls == lab.bytes("duel/calls.jsonl"));
    for after in [ranked, lab.json("duel/leaderboard.json")] {
        for (player, role) in
            ["strong", "middle", "weak"].into_iter().flat_map(|player| [(player, "solve"), (player, "author")])
        {
            let [old, new] = [&before, &after].map(|board| board["players"][player][role].as_f64().unwrap());
            assert!((old - new).abs() < 0.01, "{player}: {old} and {new}");
        }
    }
}

#[test]
fn the_runs_of_648bed6_report_export_and_resume_and_keep_their_config_file() {
    let lab = format_1_with_more_keys();
    for (run, changes) in [("separate", 2), ("plain", 0)] {
        let settings = lab.bytes(&format!("{run}/config.toml"));
        let transcripts = lab.bytes(&format!("{run}/transcripts.jsonl"));
        let adapter = lab.adapter(run);
        lab.run(&format!("report {run}"));
        lab.run(&format!("export {run} --out {run}-lora"));
        assert!(lab.bytes(&format!("{run}-lora/adapter_model.safetensors")) == adapter);

        assert_eq!(changes_told(&lab, run).len(), changes, "{run}");
        assert_eq!(lab.metric(run, "/step"), [1, 2, 3]);
        assert!(lab.bytes(&format!("{run}/transcripts.jsonl")).starts_with(&transcripts));
        assert!(lab.bytes(&format!("{run}/config.toml")) == settings);
        assert!(lab.adapter(run) != adapter);
    }
}

#[test]
fn a_run_of_648bed6_with_lagged_learners_and_easier_questions_keeps_its_scaffolder() {
    let lab = format_1_with_more_keys();
    assert!(Command::new("cp").arg("-r").args([lab.path("separate"), lab.path("lagged")]).status().unwrap().success());
    let settings = text(&lab.bytes("lagged/config.toml"));
    let settings =
        settings.replace("snapshot_lag = 0", "snapshot_lag = 2").replace("ask = \"kind\"", "ask = \"failed\"");
    lab.write("lagged/config.toml", settings);

    // That release put the lagged adapters before the Scaffolder's, which is the last array.
    let path = "lagged/checkpoints/step-000002.ckpt";
    let bytes = lab.bytes(path);
    let (line, arrays) = bytes[..bytes.len() - 4].split_at(bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1);
    let array_bytes = 4 * serde_json::from_slice::<Value>(line).unwrap()["parameters"].as_u64().unwrap() as usize;
    let (earlier, scaffolder) = arrays.split_at(arrays.len() - array_bytes);
    let line = text(line).replace("\"past_learners\":0", "\"past_learners\":2");
    let mut lagged = [line.as_bytes(), earlier, &vec![0; 2 * array_bytes], scaffolder].concat();
    lagged.extend(crc32fast::hash(&lagged).to_le_bytes());
    fs::write(lab.path(path), lagged).unwrap();

    let told = changes_told(&lab, "lagged").concat();
    assert!(told.contains("snapshot_lag") && told.contains("not for an easier problem"), "{told}");
    lab.run("train --resume separate");
    for adapter in ["adapter", "scaffolder"] {
        let weights = |run: &str| lab.bytes(&format!("{run}/{adapter}/adapter_model.safetensors"));
        assert!(weights("lagged") == weights("separate"), "{adapter}");
    }
}

#[test]
fn a_plain_run_of_648bed6_ends_where_that_release_took_it() {
    let lab = format_1_with_more_keys();
    lab.run("train --resume plain");
    let logprobs = |score: &[u8]| {
        serde_json::from_value::<Vec<f64>>(serde_json::from_slice::<Value>(score).unwrap()["logprobs"].take()).unwrap()
    };
    let found = logprobs(lab.run("score --run plain --data chats.jsonl").as_bytes());
    let expected = logprobs(&lab.bytes("plain-after-3-steps.json"));
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?}");
}

#[test]
fn a_sweep_of_648bed6_keeps_its_table_and_grows_from_its_own_warm_up() {
    let lab = format_1_with_more_keys();
    let table = lab.bytes("sweep/results.csv");
    lab.run("report sweep");
    lab.says(0, "sweep sweep.toml --out sweep", "0 of 2 runs");
    let old = text(&table);
    let new = text(&lab.bytes("sweep/results.csv"));
    assert_eq!(new.lines().count(), old.lines().count());
    assert!(new.lines().zip(old.lines()).all(|(new, old)| new.starts_with(&format!("{old},"))), "{new}");

    lab.says(0, "sweep sweep.toml --out sweep --ablations no-replay,static", "1 of 2 runs");
    assert_eq!(fs::read_dir(lab.path("sweep/warmups")).unwrap().count(), 1);
    let warmed_up = |arm: &str| lab.bytes(&format!("sweep/{arm}/seed-1/warmup/adapter_model.safetensors"));
    assert!(warmed_up("no-replay") == warmed_up("full"));
}

#[test]
fn a_sweep_whose_method_has_changed_opens_and_takes_no_more_runs() {
    let lab = format_1_with_more_keys();
    let run = "sweep/full/seed-1/config.toml";
    lab.write(run, text(&lab.bytes(run)).replace("date = \"2026-01-01\"", "date = \"none\""));
    lab.says(0, "sweep sweep.toml --out sweep", "0 of 2 runs");
    lab.says(2, "sweep sweep.toml --out sweep --ablations no-replay,static", "an earlier release trained");
    assert!(!lab.path("sweep/no-replay").exists());
}

#[test]
fn an_evaluation_of_648bed6_goes_on_and_compares_with_a_new_one() {
    let lab = format_1_with_more_keys();
    let evaluate = "eval --domain or --data problems.jsonl --device cpu --set sampling.max_new_tokens=3";
    let results = lab.lines("scores/results.jsonl");
    for out in ["scores", "again"] {
        lab.run(&format!("{evaluate} --run separate --out {out}"));
        let mut lines = lab.lines(&format!("{out}/results.jsonl"));
        lines.iter_mut().for_each(|line| drop(line.as_object_mut().unwrap().remove("correct_by_rule")));
        assert_eq!(lines, results);
    }
    lab.run("eval --compare scores again");
}

#[test]
fn a_setting_that_is_gone_is_refused_by_name() {
    let lab = format_1_with_more_keys();
    lab.says(2, "TRAIN --set or.marked_parts=false", "which are gone: or.marked_parts.");
    lab.says(2, "train --config separate/config.toml", "stretch.candidates, or.marked_parts");
    lab.says(2, "TRAIN --set sampling.date=none", "expected YYYY-MM-DD");
}
