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

#[test]
fn a_sweep_takes_another_seed() {
    let lab = Lab::with_replies(&["x): return x + 1\nf(1)\n```", "Answer: 2"]);
    let sizes =
        "steps = 1\nwarmup.steps = 0\neval.size = 2\nsampling = { max_new_tokens = 1, max_prompt_tokens = 500 }";
    lab.write("sweep.toml", format!("ablations = ['full']\nseeds = [1]\ndomain = 'code'\nbackbone = 'model'\n{sizes}"));
    lab.run("sweep sweep.toml --out sweep");
    lab.run("sweep sweep.toml --out sweep --seeds 1,2");
    assert_eq!(lab.metric("sweep/full/seed-2", "/step"), [1]);
}
