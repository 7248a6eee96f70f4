//! `--domain code`. tests/python/test_code.py has its rules, case by case.

use crate::support::Lab;

#[test]
fn a_run_takes_its_truth_from_the_sandbox_resumes_and_is_scored_again() {
    let lab = Lab::with_replies(&["x): return x + 1\nf(1)\n```", "x): return 1 / 0\nf(1)\n```", "Answer: 2"]);
    let train = "TRAIN --domain code --steps 3 --set sampling.max_new_tokens=1 --set sampling.max_prompt_tokens=500";
    lab.run(&format!("{train} --stop-after 1 --out run"));
    lab.run("train --resume run");
    let lines = lab.lines("run/transcripts.jsonl");
    let has_reason = |reason: &str| lines.iter().any(|line| line["reason"].as_str().unwrap().contains(reason));
    assert!(has_reason("valid, p = ") && has_reason("ZeroDivisionError"));
    let paid = Vec::from_iter(lines.iter().filter(|line| line["role"] == "learner" && line["reward"] == 1.0));
    assert!(!paid.is_empty() && paid.iter().all(|line| line["text"] == "Answer: 2"));

    lab.run("eval --domain code --run run --set eval.size=7 --out scores");
    assert_eq!(
        lab.json("scores/summary.json")["accuracy"],
        lab.json("run/summary.json")["heldout"]["final"]["accuracy"]
    );
}
