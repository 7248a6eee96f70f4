//! Signs of life within a step and an evaluation.

use crate::support::{Lab, text, wait_until};
use regex::Regex;
use std::fs::{self, File};

#[test]
fn the_log_file_has_each_stage_with_its_rows_and_tokens_and_goes_on_after_a_resume() {
    let lab = Lab::new();
    lab.run("TRAIN --contexts problems.jsonl --steps 2 --stop-after 1 --out run");
    lab.run("train --resume run");
    let log = text(&lab.bytes("run/train.log"));
    for expected in ["evaluation before training: 7 of 7 rows", "step 1, questions: 8 of 8 rows", "step 2/2: p"] {
        assert!(log.contains(expected), "{expected}\n{log}");
    }
    // In bf16 an update first reads the attempts that earlier weights sampled.
    let update = Regex::new(r"step \d, the Learner's update: (\d+ tokens read, )?\d+ of \d+ tokens trained").unwrap();
    assert!(update.is_match(&log), "{log}");
    let written = Regex::new(r"step 1, .* (\d+) tokens written").unwrap();
    let tokens: u64 = written.captures_iter(&log).map(|found| found[1].parse::<u64>().unwrap()).sum();
    assert_eq!(lab.metric("run", "/tokens_by_rank/0")[0], tokens);

    lab.run("eval --domain or --data problems.jsonl --run run --set sampling.max_new_tokens=3 --out scores");
    assert!(text(&lab.bytes("scores/eval.log")).contains("batch 1: 3 of 3 rows"));
}

#[test]
fn a_step_that_waits_for_its_grader_still_reports_to_a_redirected_log() {
    let lab = Lab::new();
    lab.write("rows.jsonl", r#"{"prompt": "Go on"}"#);
    lab.write(
        "slow.py",
        "import os, time\ndef slow(completions, **_):\n    while completions[0] != '1' and not os.path.exists('go'):\n        \
         time.sleep(0.05)\n    return [0.0] * len(completions)\n",
    );
    let words = "grpo --backbone model --data rows.jsonl --reward slow.py:slow --steps 1 --set stretch.m=5 \
        --set sampling.max_new_tokens=3 --out run";
    let mut child = lab.command(words).stderr(File::create(lab.path("stderr")).unwrap()).spawn().unwrap();
    let reports =
        |name| fs::read_to_string(lab.path(name)).is_ok_and(|log| log.contains("step 1, attempts: 5 of 5 rows"));
    wait_until(|| reports("stderr") && reports("run/train.log"));
    lab.write("go", "");
    assert!(child.wait().unwrap().success());
}
