//! Questions in marked parts, their audit, and the prompts that a stored run keeps.

use crate::support::{Lab, text};
use serde_json::Value;
use stretch_loopback::{Response, Server};

const MARKED: &str = "--set or.marked_parts=true --set or.short_prompts=false --set or.verifier=reference";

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
        let flags =
            "--probe-steps 0 --trials 0 --audit-pairs 5 --set or.audit=true --set or.audit_by=restatement --json";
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

#[test]
fn a_run_stored_without_the_newer_settings_keeps_its_prompts() {
    let server = Server::start(|_| Response::reply("Make three at most.\n```lp\nmax: 2x; x <= 3;\n```"));
    let (lab, author) = (Lab::new(), format!("--set scaffolder.model=m --set scaffolder.base_url={}", server.url));
    lab.run(&format!("TRAIN {MARKED} {author} --ablation external-scaffolder --contexts problems.jsonl --steps 2 --stop-after 0 --out run"));
    let newer = ["marked_parts", "suggest", "audit_by", "thinking", "date", "sees_thinking"];
    let config = text(&lab.bytes("run/config.toml"));
    let older = config.lines().filter(|line| !newer.contains(&line.split(' ').next().unwrap()));
    lab.write("run/config.toml", older.collect::<Vec<_>>().join("\n"));
    lab.run("train --resume run");
    let chat = &server.requests()[0].body["messages"];
    assert!(
        chat.as_array().unwrap().len() == 2 && chat[0]["content"].to_string().contains("First write the condition")
    );
    assert_eq!(lab.metric("run", "/scaffolder/valid"), [1.0, 1.0]);
}
