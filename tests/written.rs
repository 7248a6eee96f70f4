//! Questions in marked parts, and their audit.

use crate::support::Lab;
use serde_json::Value;
use stretch_loopback::{Response, Server};

const MARKED: &str = "--set or.short_prompts=false --set or.verifier=reference";

#[test]
fn the_scaffolders_reply_is_begun_for_it_and_its_chatter_stays_behind() {
    let lab = Lab::with_replies(&[" Make three at most.\n\nAdd this code:\n```lp\nmax: 2x; x <= 3;\n```\n", "Hmm. "]);
    lab.run(&format!("TRAIN {MARKED} --contexts problems.jsonl --steps 2 --set sampling.max_new_tokens=1 --out run"));
    let lines = lab.lines("run/transcripts.jsonl");
    let written: Vec<_> =
        lines.iter().filter(|line| line["role"] == "scaffolder" && line["kind"] == "written").collect();
    assert!(!written.is_empty());
    for line in written {
        assert!(line["text"].as_str().unwrap().starts_with("Condition: Make"));
        assert!(line["question"].as_str().unwrap().ends_with("s. Make three at most."), "{line}");
    }
}

#[test]
fn a_probe_exposes_an_auditor_that_passes_everything_or_nothing() {
    let (lab, judge) = (Lab::with_replies(&[" True\n"]), Server::start(|_| Response::reply("Verdict: yes")));
    let probe = |more: &str| {
        let flags = "--probe-steps 0 --trials 0 --audit-pairs 5 --set or.audit=true --json";
        serde_json::from_str::<Value>(&lab.run(&format!("probe --config tiny.toml {MARKED} {flags} {more}"))).unwrap()
    };
    let trusting = probe(&format!("--set judge.model=m --set judge.base_url={}", judge.url));
    assert_eq!([&trusting["auditor"]["matching_passed"], &trusting["auditor"]["mismatched_passed"]], [5, 5]);
    assert!(trusting["advice"].to_string().contains("passes many programs"));
    // To call everything allowed agrees with no program that changes the optimum.
    let lazy = probe("");
    assert_eq!([&lazy["auditor"]["matching_passed"], &lazy["auditor"]["mismatched_passed"]], [0, 0]);
    assert!(lazy["auditor"]["no_verdict"] == 0 && lazy["advice"].to_string().contains("rejects many"), "{lazy}");
}
