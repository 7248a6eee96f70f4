//! What earlier releases stored must open. Nothing under fixtures/ is ever changed: a new format gets a new folder.

use crate::support::{Lab, text};
use serde_json::Value;
use std::process::Command;
use stretch_loopback::{Response, Server};

fn format_1() -> Lab {
    let (lab, fixtures) = (Lab::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/."));
    assert!(Command::new("cp").args(["-r", fixtures]).arg(lab.path(".")).status().unwrap().success());
    lab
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
    // The third step uses the optimisers' moments and replays the buffer.
    lab.run("train --resume run");
    scores_as("scores-after-3-steps.json");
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
