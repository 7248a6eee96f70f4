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
    lab.run("train --resume run");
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
