//! What the Scaffolder is asked for, authors' solutions, and the controls.

use crate::support::{Lab, mean};
use serde_json::Value;

/// An `easy` question is always solved, and a `hard` one never is.
const KINDS: &str = r#"
def contexts(): return [1, 2, 3, 4]
def question_kinds(): return ["easy", "hard"]
def scaffolder_prompt(context, kind=None): return [{"role": "user", "content": "word " * context + str(kind)}]
def validate(context, text): return {"kind": text[:4]} if text[:4] in question_kinds() else None
def learner_prompt(question): return [{"role": "user", "content": "Go"}]
def grade(question, text): return question["kind"] == "easy" or text == "secret"
def author_solution(question): return "secret"
def random_question(context, seed, kind=None): return {"kind": kind or "easy"}
def bare_question(context): return {"kind": "easy" if context < 4 else "hard"}
def heldout(): return [{"kind": "hard"}] * 5
"#;
const TRAIN: &str = "TRAIN --domain mine.py --set sampling.max_new_tokens=2 --set stretch.patience=99";

fn lab(more: &str) -> Lab {
    let lab = Lab::with_replies(&["easy ", "hard "]);
    lab.write("mine.py", [KINDS, more].concat());
    lab
}

fn questions(lab: &Lab, run: &str) -> Vec<Value> {
    let mut lines = lab.lines(&format!("{run}/transcripts.jsonl"));
    lines.retain(|line| line["role"] == "scaffolder");
    lines
}

fn share(lines: &[Value], key: &str, value: impl Into<Value>) -> f64 {
    let value = value.into();
    lines.iter().filter(|line| line[key] == value).count() as f64 / lines.len() as f64
}

#[test]
fn the_curriculum_asks_for_what_still_teaches_holds_the_scaffolder_to_it_and_resumes() {
    let lab = lab("");
    let train = format!("{TRAIN} --steps 20 --set curriculum.focus=0.95 --set optim.lr=1e-6");
    lab.run(&format!("{train} --out whole"));
    let asked = questions(&lab, "whole");
    assert!(share(&asked[asked.len() / 2..], "asked", "hard") > 0.8);
    assert!(asked.iter().any(|line| line["reason"] == "invalid: its kind is easy, and hard was asked for"));
    assert!(asked.iter().all(|line| line["kind"].is_null() || line["kind"] == line["asked"] || line["kind"] == "bare"));

    lab.run(&format!("{train} --stop-after 7 --out half"));
    lab.run("train --resume half");
    lab.assert_same_run("whole", "half");

    // What the held-out questions are, or whether they are tried, changes nothing.
    lab.run(&format!("{train} --set eval.size=0 --out blind"));
    assert!(lab.bytes("whole/transcripts.jsonl") == lab.bytes("blind/transcripts.jsonl"));
}

#[test]
fn a_solution_is_learned_only_where_every_attempt_failed_and_it_passes_the_grader() {
    let lab = lab("");
    let train = format!("{TRAIN} --steps 4 --ablation static --set replay.lambda=0");
    lab.run(&format!("{train} --out with"));
    let asked = questions(&lab, "with");
    assert!(asked.iter().all(|line| line["solution"].is_null() || line["kind"] == "hard"));
    let solved = asked.iter().filter(|line| line["solution"] == "secret").count();
    assert!(solved > 0 && lab.json("with/summary.json")["solution_tokens"] == 2 * solved);
    assert_eq!(mean(&lab.metric("with", "/solutions/tokens")), (2 * solved) as f64 / 4.0);

    lab.run(&format!("{train} --set curriculum.solutions=0 --out without"));
    lab.write("mine.py", [KINDS, "def author_solution(question): return 'a slip'"].concat());
    lab.run(&format!("{train} --out wrong"));
    assert!(lab.adapter("wrong") == lab.adapter("without") && lab.adapter("with") != lab.adapter("without"));
    assert_eq!(lab.json("wrong/summary.json")["solution_tokens"], 0);
}

#[test]
fn the_bare_control_poses_each_context_once_and_writes_no_question() {
    let lab = lab("");
    lab.run(&format!("{TRAIN} --steps 3 --ablation bare --out run"));
    let asked = questions(&lab, "run");
    assert_eq!((asked.len(), share(&asked, "kind", "bare"), share(&asked, "text", "")), (6, 1.0, 1.0));
    lab.write("mine.py", [KINDS, "del bare_question"].concat());
    lab.says(2, &format!("{TRAIN} --ablation bare --out other"), "bare_question(context)");
}

#[test]
fn a_context_that_is_always_solved_stops_standing_in_for_a_missing_question() {
    let lab = lab("def validate(context, text): return None\n");
    lab.run(&format!("{TRAIN} --steps 5 --set stretch.contexts_per_step=4 --set curriculum.solved_after=2 --out run"));
    assert_eq!(lab.metric("run", "/learner/bare_contexts"), [4, 4, 1, 1, 1]);
}

#[test]
fn a_mended_question_reaches_the_learner_but_is_not_valid_and_earns_nothing() {
    let lab = Lab::with_replies(&["+ 9999", "+ 8888"]);
    let settings = "--set curriculum.mend=true --set stretch.floor=0.5 --set sampling.max_new_tokens=1";
    lab.run(&format!("TRAIN --domain math --ablation frozen-scaffolder --set stretch.train_on_probes=false {settings} --steps 3 --out run"));
    let mut mended = questions(&lab, "run");
    mended.retain(|line| line["reason"].as_str().unwrap().ends_with("another number"));
    assert!(mended.len() > 3 && mended.iter().all(|line| line["reward"] == 0.0));
    assert!(mended.iter().all(|line| line["question"].as_str().unwrap().contains("It gets 20 more. How")));
    assert_eq!(mean(&lab.metric("run", "/scaffolder/mended")), mended.len() as f64 / 3.0);
    assert_eq!(mean(&lab.metric("run", "/learner/groups")), 2.0);
    assert!(lab.metric("run", "/scaffolder/kinds").iter().all(|kinds| kinds["addition"].is_null()));
}
