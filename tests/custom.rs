//! A user's own domain, from a Python file.

use crate::support::{Lab, mean, text, wait_until};
use serde_json::{Value, json};
use std::fs;
use stretch_loopback::{Response, Server};

/// The integers are too large for an f64, and must come back exact.
const PARITY: &str = r#"
import os, random, sys, time
BIG = 10**30
def contexts(): return [BIG + 1, BIG + 2, BIG + 3]
def scaffolder_prompt(context): return [{"role": "user", "content": "word " * (context - BIG)}]
def validate(context, text):
    print("stray", end="")
    os.write(1, b"\xff{}\n")
    return {"number": context + random.choice([0, 2]), "kind": text[0]} if text.strip() in ("1", "2") else None
def learner_prompt(question): return [{"role": "user", "content": "word " * (question["number"] - BIG)}]
def grade(question, text): return text.strip() == "1"
def heldout(): return [{"number": BIG + 1 + i % 5} for i in range(40)]
"#;
const DIALOGUE: &str = r#"
def learner_prompt(question): return [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "So "}]
def respond(question, messages):
    assert [m["role"] for m in messages] == ["user", "assistant"] * (len(messages) // 2)
    assert messages[1]["content"].startswith("So ")
    return "Again" if len(messages) < 4 else float("1" in messages[-1]["content"])
"#;
const TRAIN: &str =
    "TRAIN --domain mine.py --set sampling.max_new_tokens=1 --set stretch.patience=99 --set eval.size=40";

fn lab(more: &str) -> Lab {
    let lab = Lab::with_replies(&["1 ", "2 ", "x "]);
    lab.write("mine.py", [PARITY, more].concat());
    lab
}

fn reasons(lab: &Lab) -> Vec<(Value, String)> {
    let lines = lab.lines("run/transcripts.jsonl");
    lines.iter().map(|line| (line["reward"].clone(), line["reason"].as_str().unwrap().into())).collect()
}

#[test]
fn one_shot_and_dialogue_domains_learn_and_resume_to_the_same_bytes_after_an_edit() {
    for more in ["", DIALOGUE] {
        let lab = lab(more);
        let train = format!("{TRAIN} --steps 16 --set optim.lr=0.02");
        assert!(!lab.run(&format!("{train} --out whole")).contains("stray"));
        let accuracy = |when: &str| lab.json("whole/summary.json")["heldout"][when]["accuracy"].as_f64().unwrap();
        assert!(accuracy("final") > accuracy("base") + 0.2, "{} to {}", accuracy("base"), accuracy("final"));
        assert!(mean(&lab.metric("whole", "/scaffolder/valid")) > 0.2);

        lab.run(&format!("{train} --stop-after 5 --out half"));
        lab.write("mine.py", "raise SystemExit");
        fs::rename(lab.path("half"), lab.path("moved")).unwrap();
        lab.says(0, "train --resume moved", "mine.py has changed; the run keeps to its own copy");
        lab.assert_same_run("whole", "moved");
        lab.run("export moved --out lora --with-code");
        assert!(lab.bytes("lora/domain.py") == [PARITY, more].concat().as_bytes());
        assert!(text(&lab.bytes("lora/README.md")).contains("To write a problem"));
    }
}

#[test]
fn an_exception_a_hang_and_a_death_are_the_replys_failure_and_only_the_network_leaves_it_unscored() {
    let lab = lab(r#"
def grade(question, text):
    if question.get("kind") == "1" and text == "x ": raise KeyError("my own fault")
    if question.get("kind") == "2" and text == "x ": os._exit(3)
    if question == {"number": BIG + 9}: 9**9**9
    if question == {"number": BIG + 8}: raise ConnectionError("no route")
    if question == {"number": BIG + 7}: raise TimeoutError("the program loops")
    return float("nan") if text == "2 " else 1.0
def heldout(): return [{"number": BIG + 9}, {"number": BIG + 8}, {"number": BIG + 7}, {"number": "no prompt"}]
"#);
    let log = text(&lab.exits(0, &format!("{TRAIN} --steps 3 --set custom.timeout_seconds=3 --out run")).stderr);
    assert!(log.contains("mine.py\", line 15, in grade") && log.contains("raise KeyError(\"my own fault\")"), "{log}");
    assert!(log.contains("ran out of time") && !log.contains("<string>"), "{log}");
    for cause in ["my own fault", "died with status 3", "it must return a finite number"] {
        assert!(reasons(&lab).iter().any(|(reward, reason)| reward == 0.0 && reason.contains(cause)), "{cause}");
        assert!(log.contains(cause), "{cause}: {log}");
    }
    let last = &lab.json("run/summary.json")["heldout"]["final"];
    assert_eq!(json!([last["accuracy"], last["n"], last["unscored"]]), json!([0.0, 2, 2]));
    lab.assert_no_process_is_left();
}

#[test]
fn a_reply_that_breaks_a_grader_of_batches_gets_its_groups_lowest_reward() {
    let lab = lab("def grade_batch(questions, texts): return [-int(text) for text in texts]\n");
    lab.run(&format!("{TRAIN} --steps 2 --set eval.size=0 --out run"));
    let lines = lab.lines("run/transcripts.jsonl");
    for group in lines.split(|line| line["role"] != "learner") {
        let reward = |line: &Value| line["reward"].as_f64().unwrap();
        let lowest = group.iter().map(reward).fold(0.0, f64::min);
        for line in group {
            let due = line["text"].as_str().unwrap().trim().parse().map_or(lowest, |number: f64| -number);
            assert_eq!(reward(line), due, "{line}");
        }
    }
    assert!(lines.iter().any(|line| line["text"] == "x " && line["reward"] == -2.0));
}

#[test]
fn constant_failure_stops_the_run_and_mending_its_copy_lets_it_go_on() {
    let lab = lab("def validate(context, text): return missing\n");
    lab.says(1, &format!("{TRAIN} --steps 20 --out run"), "fails on every call: Traceback");
    lab.write("run/checkpoints/domain.py", PARITY);
    let lines_before = reasons(&lab).len();
    lab.run("train --resume run");
    let later = reasons(&lab).split_off(lines_before);
    assert!(!later.is_empty() && later.iter().all(|(_, reason)| !reason.contains("failed")));
}

#[test]
fn a_kill_takes_a_worker_that_hangs_along_with_what_it_started() {
    let lab = lab("def grade(question, text):\n    os.system('sleep 999 & touch hanging')\n    9**9**9\n");
    let mut child = lab.start(&format!("{TRAIN} --out run"), 0);
    wait_until(|| lab.path("hanging").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    lab.assert_no_process_is_left();
}

#[test]
fn a_file_that_cannot_work_is_refused_before_anything_is_written() {
    for (more, arguments, cause) in [
        ("def broken(:", "", "SyntaxError"),
        ("import absent_module", "", "No module named 'absent_module'"),
        ("sys.exit(4)", "", "SystemExit: 4"),
        ("del validate", "", "must define validate()"),
        ("def as_context(question, past): pass", "", "is called as as_context(question)"),
        ("def validate(context, past, text): pass", "", "is called as validate(context, text)"),
        ("del grade", "", "must define grade()"),
        ("del contexts", "", "pass --contexts"),
        ("def contexts(): return [{1}]", "", "values that JSON can hold"),
        ("def heldout(): return 'text'", "", "must return a list"),
        ("def scaffolder_prompt(context): return 'Hello'", "", "a list of messages"),
        ("", "--set warmup.steps=1", "needs demonstration("),
        ("", "--set custom.python=absent", "needs Python"),
        ("", "--contexts tiny.toml", "as JSON lines or a JSON array"),
    ] {
        let lab = lab(more);
        lab.says(2, &format!("{TRAIN} --out run {arguments}"), cause);
        assert!(!lab.path("run").exists(), "{cause}");
    }
}

#[test]
fn contexts_come_from_files_of_any_json_values_or_from_tables() {
    let lab = lab("");
    for (name, content, expected) in [
        ("a.jsonl", "[1, 2]\r\n\r\n", "[1, 2]\n"),
        ("a.json", "\u{feff}[\"a\",\n{\"B\":\n1}]", "\"a\"\n{\"B\":1}\n"),
        ("a.CSV", "My topics\n\nTopic; Level;\nfish; 2;\n;\n", "{\"Topic\":\"fish\",\"Level\":\"2\"}\n"),
        ("a.txt", "one\r\n\r\n[two]", "\"one\"\n\"[two]\"\n"),
    ] {
        lab.write(name, content);
        assert_eq!(lab.run(&format!("data --domain mine.py {name}")), expected);
    }
    lab.write("given.jsonl", format!("1{}7", "0".repeat(29)));
    lab.run(&format!("{TRAIN} --contexts given.jsonl --steps 1 --out run"));
    assert!(lab.bytes("run/checkpoints/contexts.jsonl") == lab.bytes("given.jsonl"));
}

#[test]
fn programs_run_in_the_sandbox_and_their_output_comes_back() {
    let lab = lab(r#"
import stretch
def grade(question, text):
    ran = stretch.run_python(text, stdin="20")
    return ran.ok and ran.output == "40\n"
def heldout(): return [{"number": BIG + 1}] * 4
"#);
    let programs = [
        "print(2 * int(input()))",
        "print(41)",
        "print(40); 1 / 0",
        &format!("open({:?}); print(40)", lab.path("mine.py")),
    ];
    lab.write("responses.jsonl", programs.map(|program| json!({"response": program}).to_string()).join("\n"));
    lab.run("eval --domain mine.py --responses responses.jsonl --out scores");
    let correct: Value = lab.lines("scores/results.jsonl").iter().map(|line| line["correct"].clone()).collect();
    assert_eq!(correct, json!([true, false, false, false]));
}

#[test]
fn sweeps_the_probe_and_evaluation_take_a_domain_file() {
    let optional = r#"
def random_question(context, seed): return {"number": context + seed % 2, "kind": "drawn"}
def demonstration(context, seed): return "1 ", "a", "b"
"#;
    let (lab, server) = (lab(&[DIALOGUE, optional].concat()), Server::start(|_| Response::reply("1")));
    let settings = text(&lab.bytes("any-domain.toml"))
        .replace("\"or\"", "'mine.py'")
        .replace("warmup.steps = 0", "warmup.steps = 2");
    let arms = "ablations = ['static', 'full', 'sft-frozen-scaffolder', 'external-scaffolder']\nseeds = [1]\nsteps = 2";
    lab.write("sweep.toml", format!("{arms}\nscaffolder = {{ model = 'm', base_url = '{}' }}\n{settings}", server.url));
    lab.run("sweep sweep.toml --out sweep --jobs 2");
    assert_eq!(lab.metric("sweep/static/seed-1", "/scaffolder/kinds")[0], json!({"drawn": 8}));
    assert_eq!(lab.metric("sweep/external-scaffolder/seed-1", "/scaffolder/valid"), [1.0, 1.0]);
    assert!(lab.run("probe --run sweep/full/seed-1 --probe-steps 1").contains("Valid questions"));

    lab.run("eval --domain mine.py --run sweep/full/seed-1 --out local");
    lab.run(&format!(
        "eval --domain mine.py --endpoint {} --model m --set endpoint.api_key_env= --out served",
        server.url
    ));
    assert_eq!(lab.lines("served/results.jsonl")[0]["dialogue"][1]["content"], "Again");
    let compared: Value = serde_json::from_str(&lab.run("eval --compare local served")).unwrap();
    assert_eq!([&compared["accuracy"]["b"], &compared["accuracy"]["n"]], [&json!(1.0), &json!(5)]);

    lab.write("mine.py", [PARITY, optional].concat());
    lab.says(2, "sweep sweep.toml --out sweep", "the domain file as it is in");
    lab.write("mine.py", PARITY);
    lab.says(0, &format!("{TRAIN} --ablation static --steps 1 --out run"), "come from a frozen Scaffolder");
}

#[test]
fn a_new_domain_trains_and_overwrites_nothing() {
    let lab = Lab::with_replies(&["1 ", "2 ", "x "]);
    assert_eq!(lab.run("new-domain mine"), "mine.py\n");
    lab.says(2, "new-domain mine.py", "exists");
    lab.run("TRAIN --domain mine.py --steps 1");
    assert!(lab.metric("runs/mine-1", "/learner/attempts")[0].as_u64() > Some(0));
}

#[test]
fn values_are_read_as_they_are_meant_and_a_prompt_draws_anew_in_each_step() {
    let lab = lab(r#"
def contexts(): return [BIG + 1]
def scaffolder_prompt(context):
    print("drew", random.random())
    return [{"role": "user", "content": "Go"}]
def validate(context, text): return text != "x " and {"number": context}
def grade(question, text): return 1 + 2e-16 if text == "1 " else 1 - 2e-16
"#);
    let log = text(&lab.exits(0, &format!("{TRAIN} --steps 4 --out run")).stderr);
    assert_eq!(log.lines().filter(|line| line.starts_with("drew")).collect::<std::collections::BTreeSet<_>>().len(), 5);
    assert_eq!(lab.json("run/summary.json")["heldout"]["base"]["accuracy"], 1.0);
    assert!(reasons(&lab).iter().any(|(_, reason)| reason.starts_with("invalid")));
}
