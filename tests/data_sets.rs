//! Plain GRPO's rows: folders and hub data sets, their cells, and which rows are trained on and scored.

use crate::{
    grpo::{chat, grpo, lab, rows},
    support::text,
};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

const COMMIT: &str = "7777777777777777777777777777777777777777";

/// Serves one data set with no card, whose files all hold `rows`.
fn hub(files: &'static [&str], rows: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let entry = |path: &&str| json!({"type": "file", "oid": "1", "size": rows.len(), "path": path, "rfilename": path});
    let listing: Value = files.iter().map(entry).collect();
    let info = json!({"id": "owner/sums", "sha": COMMIT, "siblings": listing});
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split([' ', '?']).nth(1).unwrap();
            let (status, body) = match path.strip_prefix("/api/datasets/owner/sums") {
                Some(call) if call.ends_with(&format!("/tree/{COMMIT}")) => (200, listing.to_string()),
                Some(call) if call.is_empty() || call.starts_with("/revision") => (200, info.to_string()),
                None if files.iter().any(|file| path.ends_with(file)) => (200, rows.clone()),
                _ => (404, String::new()),
            };
            let error = if status == 404 { "x-error-code: EntryNotFound\r\n" } else { "" };
            let headers = format!("{error}etag: \"a\"\r\nx-repo-commit: {COMMIT}\r\ncontent-length: {}", body.len());
            let sent = if head[0].starts_with("HEAD") { "" } else { &body };
            write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\nconnection: close\r\n\r\n{sent}").ok();
        }
    });
    url
}

#[test]
fn a_hub_data_sets_shards_are_downloaded_and_then_read_offline() {
    let lab = lab(&["1 "]);
    let url = hub(&["train-00000-of-00002.jsonl", "train-00001-of-00002.jsonl", "test.jsonl"], rows(3, chat));
    let read = |is_online: bool| {
        let mut command = lab.command("data --domain grpo owner/sums");
        command.env("HF_HOME", lab.path("home")).env("HF_ENDPOINT", &url).env("NO_PROXY", "127.0.0.1");
        let output = command.env("HF_HUB_OFFLINE", if is_online { "0" } else { "1" }).output().unwrap();
        assert_eq!(text(&output.stdout).lines().count(), 6, "{}", text(&output.stderr));
        output.stdout
    };
    assert_eq!(read(true), read(false));
}

#[test]
fn a_folder_gives_its_whole_split_or_is_refused() {
    let lab = lab(&["1 "]);
    fs::create_dir(lab.path("set")).unwrap();
    lab.write("set/train-00001-of-00002.jsonl", rows(2, chat));
    lab.says(2, "data --domain grpo set", "train-00000-of-00002 is missing");
    lab.write("set/train-00000-of-00002.jsonl", rows(3, chat));
    assert_eq!(lab.run("data --domain grpo set").lines().count(), 5);
    lab.says(2, "data --domain grpo set:validation", "Its splits are: train");
}

#[test]
fn cells_reach_the_prompt_and_the_rewards_as_they_were_meant() {
    let lab = lab(&["1 "]);
    for (name, content, expected) in [
        ("a.jsonl", r#"{"prompt": "Go", "n": 98765432109876543210987}"#, r#""n":98765432109876543210987"#),
        ("a.jsonl", r#"{"context": "Mia has 9 hens.", "question": "How many?"}"#, r"Mia has 9 hens.\nHow many?"),
        ("a.csv", "problem;answer\nHalve 7.;3,5\nDouble 700.;1 400", r#""answer":"3.5""#),
        ("a.csv", "prompt\n\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"Go\"\"}]\"", r#""prompt":[{"role""#),
    ] {
        lab.write(name, content);
        let read = lab.run(&format!("data --domain grpo {name}"));
        assert!(read.contains(expected), "{read}");
    }
    for (content, cause) in [
        ("prompt\n\"[{'role': 'user', 'content': 'Go'}]\"", "as Python prints them"),
        ("question,answer\nHalve 8.,4\nSum,4", "line 3: it is a row of totals"),
        ("question,choices\nWhich is even?,3 or 4", "apart from its question"),
    ] {
        lab.write("a.csv", content);
        lab.says(2, "data --domain grpo a.csv", cause);
    }
}

#[test]
fn validation_is_a_fair_sample_that_is_never_trained_on_and_no_row_is_too_long() {
    let lab = lab(&["1 "]);
    lab.edit_json("model/config.json", "max_position_embeddings", 2048);
    let row = |words: usize, kind: &str| json!({"prompt": chat("word ".repeat(words)), "answer": "1", "kind": kind});
    let sorted: Vec<_> =
        (5..45).map(|words| row(words, if words < 25 { "short" } else { "long" }).to_string()).collect();
    lab.write("validation.jsonl", sorted.join("\n"));
    lab.write("train.jsonl", rows(8, chat) + &row(1100, "longest").to_string());
    let train = grpo("--data train.jsonl --eval-data validation.jsonl --reward rewards.py:right --set eval.size=12");
    lab.says(0, &format!("{train} --out run"), "4 training rows are left out");

    let summary = lab.json("run/summary.json");
    assert_eq!(summary["heldout"]["final"]["by_kind"].as_object().unwrap().len(), 2);
    let lines = lab.lines("run/transcripts.jsonl");
    let mut words: Vec<_> = lines.iter().filter_map(|line| Some(line["question"].as_str()?.len() / 5)).collect();
    words.sort_unstable();
    assert_eq!(words, [1, 2, 3, 4, 1100]);

    lab.run("eval --domain grpo --run run --data train.jsonl --out scores");
    let scores = lab.json("scores/summary.json");
    assert_eq!(json!([scores["n"], scores["trained_on"], scores["scored"]]), json!([9, 5, 4]));
    let briefed = |words| json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": words}]);
    lab.write("briefed.jsonl", rows(8, briefed));
    lab.says(
        2,
        &grpo("--data briefed.jsonl --eval-data train.jsonl --reward rewards.py:right"),
        "every training prompt",
    );
}
