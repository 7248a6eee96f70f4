//! What a domain file's grader may return, and the verifiers that need none.

use crate::support::{Lab, mean};
use serde_json::{Value, json};
use stretch_loopback::{Response, Server};

const TASK: &str = r#"
import asyncio
def contexts(): return [1, 2, 3]
def scaffolder_prompt(context): return [{"role": "user", "content": "word " * context}]
def validate(context, text): return context
def learner_prompt(question): return [{"role": "user", "content": "word " * question}]
def heldout(): return [1, 2, 3, 4, 5, 6, 7]
def reward(text): return {"right": 10 * (text == "1 "), "cost": -3, "reason": f"it says {text!r}"}
"#;
const GRADE: &str = "def grade(question, text): return reward(text)\n";
const TRAIN: &str = "TRAIN --domain mine.py --steps 3 --set sampling.max_new_tokens=1";

fn lab(more: &str) -> Lab {
    let lab = Lab::with_replies(&["1 ", "2 "]);
    lab.write("mine.py", [TASK, more].concat());
    lab
}

fn attempts(lab: &Lab) -> Vec<Value> {
    let mut lines = lab.lines("run/transcripts.jsonl");
    lines.retain(|line| line["role"] == "learner");
    lines
}

#[test]
fn parts_of_any_range_are_summed_and_logged_apart_whether_the_grader_is_plain_batched_or_async() {
    let train = format!("{TRAIN} --set reward.success=7 --out run");
    let plain = lab(GRADE);
    plain.run(&train);
    for line in attempts(&plain) {
        let right = if line["text"] == "1 " { 10.0 } else { 0.0 };
        assert_eq!((&line["reward"], &line["rewards"]), (&json!(right - 3.0), &json!({"cost": -3.0, "right": right})));
        assert!(line["reason"].as_str().unwrap().starts_with("it says"));
    }
    let solved = mean(&plain.metric("run", "/learner/solved"));
    assert!(solved > 0.0 && (mean(&plain.metric("run", "/learner/rewards/right")) - 10.0 * solved).abs() < 1e-9);
    let last = &plain.json("run/summary.json")["heldout"]["final"];
    assert!((last["score"].as_f64().unwrap() - (10.0 * last["accuracy"].as_f64().unwrap() - 3.0)).abs() < 1e-9);

    // No call of the async grader ends until a second has begun.
    let concurrent = "begun = []\nasync def grade(question, text):\n    begun.append(1)\n    \
        while len(begun) < 2: await asyncio.sleep(0)\n    return reward(text)\n";
    for grader in ["def grade_batch(questions, texts): return map(reward, texts)\n", concurrent] {
        let other = lab(grader);
        other.run(&train);
        assert_eq!(attempts(&other), attempts(&plain));
    }
}

#[test]
fn r_zero_trains_on_the_majoritys_answer_and_is_evaluated_by_the_grader() {
    let lab =
        lab("def final_answer(question, text): return text.strip() or None\ndef grade(question, text): return 0.25\n");
    lab.run(&format!("{TRAIN} --ablation r-zero --out run"));
    for group in attempts(&lab).chunks(6) {
        let votes = |line: &Value| group.iter().filter(|other| other["text"] == line["text"]).count();
        let most = group.iter().filter(|line| line["text"] != "").map(votes).max().unwrap_or(0);
        let winners: Vec<_> = group.iter().filter(|line| line["reward"] == 1.0).collect();
        assert_eq!(winners.len(), if most > 1 { most } else { 0 });
        assert!(winners.iter().all(|line| line["text"] == winners[0]["text"] && line["text"] != ""));
    }
    assert_eq!(lab.json("run/summary.json")["heldout"]["final"]["score"], 0.25);

    lab.write("mine.py", [TASK, GRADE].concat());
    lab.says(2, &format!("{TRAIN} --set custom.verifier=consensus --out other"), "needs final_answer(");
}

#[test]
fn a_judge_grades_the_attempts_of_training() {
    let judge = Server::start(|request| {
        let material: Value = serde_json::from_str(request.last_message()).unwrap();
        Response::reply(if material["reply"] == "2 " { "Verdict: yes" } else { "Verdict: no" })
    });
    let lab = lab(GRADE);
    let settings = format!("--set custom.verifier=judge --set judge.base_url={}/v1 --set judge.model=m", judge.url);
    lab.run(&format!("{TRAIN} {settings} --out run"));
    assert!(attempts(&lab).iter().all(|line| line["reward"] == f64::from(line["text"] == "2 ")));
    assert!(attempts(&lab).iter().any(|line| line["reward"] == 1.0));
}
