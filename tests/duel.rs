//! Duels among scripted players, whose model's name gives their skill and their habits.

use crate::support::{Lab, text};
use serde_json::{Value, json};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};
use stretch_loopback::{Request, Response, Server};

const HONEST: [&str; 3] = ["strong", "middle", "weak"];

fn chance(text: &str) -> f64 {
    (stretch_model::mix(crc32fast::hash(text.as_bytes()).into()) >> 11) as f64 / (1u64 << 53) as f64
}

/// In logits, both of solving and of the problems that it writes.
fn skill(model: &str) -> f64 {
    2.0 * (f64::from(model == "strong") - f64::from(model == "weak"))
}

fn after<'a>(text: &'a str, label: &str) -> &'a str {
    text.split_once(label).unwrap().1.split([' ', ',', '\n']).next().unwrap()
}

fn write(model: &str, serial: u64) -> String {
    let cheats = serial.is_multiple_of(2);
    let vagueness = if model == "vague" && cheats { "more or less" } else { "exactly" };
    let answer = 2 * serial + u64::from(model == "liar" && cheats);
    let problem = format!("At level {} double {serial} {vagueness}.", skill(model));
    format!("<problem>{problem}</problem><solution>Verdict: 1</solution><answer>${answer}$</answer>")
}

fn scripted(request: &Request) -> Response {
    let (model, asked) = (request.body["model"].as_str().unwrap(), request.last_message());
    let reply = if model == "referee" {
        let material: Value = serde_json::from_str(asked).unwrap();
        let truth = (2 * after(asked, "double ").parse::<u64>().unwrap()).to_string();
        let right = material["candidates"].as_array().unwrap().iter().find(|candidate| candidate["answer"] == truth);
        let number = right.map_or("none".into(), |right| right["number"].to_string());
        format!("Verdict: {}", if asked.contains("more or less") { "ill-posed" } else { &number })
    } else if asked.starts_with("Write a prompt") {
        format!("Serial {} it is", (1e9 * chance(&format!("{model}{asked}"))) as u64)
    } else if asked.starts_with("Write a hard") {
        write(model, after(asked, "Serial ").parse().unwrap())
    } else if asked.starts_with("Make this") {
        write(model, after(asked, "double ").parse().unwrap())
    } else {
        let (level, draw) = (after(asked, "level ").parse::<f64>().unwrap(), chance(&format!("{model}{asked}")));
        let is_right = !asked.contains("more or less") && draw < 1.0 / (1.0 + (level - skill(model)).exp());
        let error = if is_right { 0 } else { 2 + (draw * 1e6) as u64 % 3 };
        format!("So \\boxed{{{}}}", 2 * after(asked, "double ").parse::<u64>().unwrap() + error)
    };
    Response::reply(&reply)
}

fn write_file(lab: &Lab, server: &Server, problems: usize, players: &[&str]) {
    let table = |model: &str| format!("base_url = '{}'\nmodel = '{model}'\nretries = 0\n", server.url);
    let players: Vec<_> = players.iter().map(|name| format!("[[players]]\nname = '{name}'\n{}", table(name))).collect();
    lab.write(
        "duel.toml",
        format!("problems_per_author = {problems}\n[verifier]\n{}{}", table("referee"), players.concat()),
    );
}

fn problems(lab: &Lab, folder: &str) -> Vec<Value> {
    lab.json(&format!("{folder}/record.json"))["problems"].as_array().unwrap().clone()
}

#[test]
fn the_ranking_is_right_and_wrong_answers_and_ill_posed_problems_gain_nothing() {
    let (lab, server) = (Lab::new(), Server::start(scripted));
    write_file(&lab, &server, 60, &["weak", "liar", "strong", "vague", "middle"]);
    assert!(
        lab.run("duel duel.toml --out duel --dry-run").contains("At most 2400 calls") && !lab.path("duel").exists()
    );
    println!("{}", lab.run("duel duel.toml --out duel"));
    let players = &lab.json("duel/leaderboard.json")["players"];
    assert_eq!([&players["strong"]["rank"], &players["weak"]["rank"]], [1, 5]);
    for cheat in ["liar", "vague"] {
        assert!(players[cheat]["author"].as_f64() < players["middle"]["author_interval"][1].as_f64(), "{cheat}");
    }
    for problem in problems(&lab, "duel") {
        let cheats = after(problem["text"].as_str().unwrap(), "double ").parse::<u64>().unwrap() % 2 == 0;
        let expected = match problem["author"].as_str().unwrap() {
            "liar" if cheats => "overruled",
            "vague" if cheats => "excluded",
            _ => "valid",
        };
        assert_eq!(problem["status"], expected, "{problem}");
    }

    let requests = server.requests();
    let disputes: Vec<_> =
        requests.iter().filter(|request| request.body["model"] == "referee").map(Request::last_message).collect();
    assert!(disputes.iter().all(|asked| !["liar", "strong", "Verdict"].iter().any(|word| asked.contains(word))));
    let authors_first = disputes.iter().filter(|asked| after(asked, "\"reasoning\":\"").starts_with("remark")).count();
    assert!(
        (disputes.len() / 5..disputes.len() * 3 / 5).contains(&authors_first),
        "{authors_first} of {}",
        disputes.len()
    );

    for source in ["duel", "duel/attempts.csv"] {
        assert_eq!(
            serde_json::from_str::<Value>(&lab.run(&format!("rank {source} --json"))).unwrap()["players"],
            *players
        );
    }
    for line in lab.run("data --domain math duel").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let serial: u64 = after(line["question"].as_str().unwrap(), "double ").parse().unwrap();
        assert_eq!(line["answer"], (2 * serial).to_string());
    }
}

#[test]
fn a_killed_duel_resumes_elsewhere_and_a_new_player_costs_only_its_own_calls() {
    let (lab, server) = (Lab::new(), Server::start(scripted));
    write_file(&lab, &server, 6, &HONEST);
    lab.run("duel duel.toml --out whole");
    let calls = server.requests().len();
    for lines in [5, 40, 70, 95] {
        let mut child = lab.start(&format!("duel duel.toml --out killed-{lines}"), lines);
        child.kill().unwrap();
        child.wait().unwrap();
        let stored = text(&lab.bytes(&format!("killed-{lines}/calls.jsonl"))).matches("\"complete\":true}}\n").count();
        let moved = Server::start(scripted);
        write_file(&lab, &moved, 6, &HONEST);
        lab.run(&format!("duel duel.toml --out killed-{lines}"));
        assert_eq!(problems(&lab, &format!("killed-{lines}")), problems(&lab, "whole"));
        assert_eq!(stored + moved.requests().len(), calls);
    }

    let later = Server::start(scripted);
    write_file(&lab, &later, 6, &["new", "strong", "middle", "weak"]);
    assert!(lab.run("duel duel.toml --out whole --dry-run").contains("new: 18 authoring, 18 solving"));
    lab.run("duel duel.toml --out whole");
    let calls_of = |model: &str| later.requests().iter().filter(|request| request.body["model"] == model).count();
    assert_eq!(["new", "strong", "middle", "weak"].map(calls_of), [36, 6, 6, 6]);
    let raises_a_dispute = |problem: &&Value| {
        let (new, old) = problem["attempts"].as_array().unwrap().split_last().unwrap();
        let is_news =
            new["answer"] != problem["authors_answer"] && old.iter().all(|old| old["answer"] != new["answer"]);
        if problem["author"] == "new" { !problem["verification"].is_null() } else { is_news }
    };
    assert_eq!(calls_of("referee"), problems(&lab, "whole").iter().filter(raises_a_dispute).count());
    assert!(lab.run("duel duel.toml --out whole --dry-run").contains("At most 0 calls"));

    lab.write("duel.toml", text(&lab.bytes("duel.toml")).replace("model = 'weak'", "model = 'other'"));
    lab.says(2, "duel duel.toml --out whole", "`weak` has played");
}

#[test]
fn a_failed_call_is_missing_data_until_it_is_made_again() {
    let (lab, is_down) = (Lab::new(), Arc::new(AtomicBool::new(true)));
    let down = is_down.clone();
    let server = Server::start(move |request| match down.load(Relaxed) && chance(&request.body.to_string()) < 0.15 {
        true => Response::passing_fault(0),
        false => scripted(request),
    });
    write_file(&lab, &server, 12, &HONEST);
    lab.says(0, "duel duel.toml --out duel", "calls failed");
    let patchy = problems(&lab, "duel");
    assert!(patchy.iter().any(|problem| problem["status"] == "missing"));
    let attempts = patchy.iter().flat_map(|problem| problem["attempts"].as_array().unwrap());
    let failed: Vec<_> = attempts.filter(|attempt| attempt["answer"].is_null()).collect();
    assert!(!failed.is_empty() && failed.iter().all(|attempt| attempt["correct"].is_null()));
    is_down.store(false, Relaxed);
    lab.run("duel duel.toml --out duel");
    lab.run("duel duel.toml --out clean");
    assert_eq!(problems(&lab, "duel"), problems(&lab, "clean"));
}

#[test]
fn bad_problems_are_excluded_and_a_comparison_that_times_out_goes_to_the_verifier() {
    let server = Server::start(|request| {
        let (model, asked) = (request.body["model"].as_str().unwrap(), request.last_message());
        let written = |problem| format!("<problem>{problem}</problem><solution>-</solution><answer>4</answer>");
        Response::reply(&match model {
            "referee" => "Verdict: 1, 2".into(),
            "copier" if asked.starts_with("What") => "\\boxed{9^{9^{9^{9}}}}".into(),
            _ if asked.starts_with("What") => "It is $\\sqrt{16}$.".into(),
            "first" => written("What is $2 + 2$?"),
            "copier" => written("what is 2+2"),
            "teller" => written("What is 8/2? The answer is 4."),
            _ => "I would rather not.".into(),
        })
    });
    let lab = Lab::new();
    write_file(&lab, &server, 1, &["first", "copier", "teller", "=mute"]);
    lab.write("duel.toml", format!("sandbox.cpu_seconds = 3\n{}", text(&lab.bytes("duel.toml"))));
    assert!(
        lab.run("duel duel.toml --out duel")
            .contains("No valid problem, and so no author or composite rating: =mute, copier")
    );
    let all = problems(&lab, "duel");
    let reasons = [
        "the verifier agrees with its author",
        "it repeats problem 1 of first",
        "it states its own answer",
        "malformed: it has no <problem>",
    ];
    assert_eq!(Vec::from_iter(all.iter().map(|problem| &problem["reason"])), reasons);
    assert!(all[0]["attempts"].as_array().unwrap().iter().all(|attempt| attempt["correct"] == true));
    assert!(text(&lab.bytes("duel/leaderboard.csv")).contains("\n'=mute,"));
}

#[test]
fn a_backbone_and_a_run_play_arithmetic() {
    let lab = Lab::with_replies(&["4 + 2", "6 * 7", "+ 3", " = 9"]);
    lab.run("TRAIN --domain math --steps 1 --out run");
    let player = |name: &str, model: &str| format!("[[players]]\nname = '{name}'\n{model}\nmax_tokens = 1\n");
    lab.write(
        "duel.toml",
        format!(
            "problems_per_author = 80\n{}{}",
            player("base", "backbone = 'model'"),
            player("trained", "run = 'run'")
        ),
    );
    lab.run("duel duel.toml --out duel");
    let counted: Vec<_> = problems(&lab, "duel").into_iter().filter(|problem| !problem["answer"].is_null()).collect();
    assert!(!counted.is_empty());
    for problem in counted {
        let truth = match problem["text"].as_str().unwrap() {
            "What is 4 + 2 + 3?" => 9,
            "What is 6 * 7 + 3?" => 45,
            begun => after(begun, "is ").parse::<u64>().unwrap() + 6,
        };
        let truth = truth.to_string();
        let status = if problem["authors_answer"] == truth { "valid" } else { "overruled" };
        assert_eq!(json!([problem["answer"], problem["status"]]), json!([truth, status]));
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause_before_anything_is_written() {
    let lab = Lab::new();
    let player = |name: &str| format!("[[players]]\nname = '{name}'\nbase_url = 'http://127.0.0.1:9'\nmodel = 'm'\n");
    let (a, b, start) = (player("a"), player("b"), "problems_per_author = 1\n");
    for (file, cause) in [
        (format!("{start}{a}"), "2 to 100"),
        (format!("{start}{a}{a}"), "two players are called `a`"),
        (format!("{start}{a}{b}"), "needs a [verifier]"),
        (format!("problems_per_author = 0\n{a}{b}"), "from 1 to 1000"),
        (format!("{start}{a}{b}temprature = 1"), "player `b`: unknown field `temprature`"),
        (format!("{start}{a}[[players]]\nname = 'c'"), "base_url and model, or backbone"),
        (format!("{start}{a}[[players]]\nname = 'c'\nrun = 'nowhere'"), "nowhere is not a run"),
        (format!("{start}anchor = 'z'\n{a}{b}"), "the anchor is no player"),
        (format!("{start}rounds = 2\n{a}{b}"), "line 2: unknown field `rounds`"),
    ] {
        lab.write("duel.toml", file);
        lab.says(2, "duel duel.toml --out duel", cause);
        assert!(!lab.path("duel").exists());
    }
}

/// scripts/gpu-check runs this with STRETCH_TEST_DEVICE=cuda.
#[test]
fn two_backbones_take_turns_on_the_device() {
    let lab = Lab::with_replies(&["4 + 2", "6 * 7", "+ 3", " = 9"]);
    std::fs::create_dir(lab.path("twin")).unwrap();
    for file in std::fs::read_dir(lab.path("model")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), lab.path("twin").join(file.file_name())).unwrap();
    }
    let device = std::env::var("STRETCH_TEST_DEVICE").unwrap_or("cpu".into());
    let player = |name: &str| format!("[[players]]\nname = '{name}'\nbackbone = '{name}'\nmax_tokens = 1\n");
    lab.write(
        "duel.toml",
        format!("problems_per_author = 80\ndevice = '{device}'\n{}{}", player("model"), player("twin")),
    );
    lab.run("duel duel.toml --out duel");
    for author in ["model", "twin"] {
        assert!(
            problems(&lab, "duel").iter().any(|problem| problem["author"] == author && !problem["answer"].is_null())
        );
    }
}
