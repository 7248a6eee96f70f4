use crate::support::{Lab, mean};
use serde_json::{Value, json};
use stretch_loopback::{Response, Server};

fn probe(lab: &Lab, words: &str) -> Value {
    serde_json::from_str(&lab.run(&format!("probe --config tiny.toml --json {words}"))).unwrap()
}

#[test]
fn a_probe_sees_what_the_runs_first_steps_will_and_writes_nothing() {
    let (lab, settings) = (Lab::new(), "--contexts problems.jsonl --steps 30");
    let found = probe(&lab, settings);
    assert!(!lab.path("runs").exists());
    lab.run(&format!("TRAIN {settings} --stop-after 3 --out run"));
    let average = |pointer| mean(&lab.metric("run", pointer));
    assert_eq!(found["valid"], average("/scaffolder/valid"));
    assert!(
        (found["mixed_groups"].as_f64().unwrap() - average("/learner/mixed_groups") / average("/learner/groups")).abs()
            < 1e-12
    );
    let rates: Vec<Vec<f64>> = serde_json::from_value(lab.metric("run", "/scaffolder/success_rates").into()).unwrap();
    let in_sixths = |sixths: &[f64]| rates.concat().iter().filter(|p| sixths.contains(&(6.0 * **p).round())).count();
    assert_eq!(found["p_histogram"], json!([&[0.0][..], &[1.0, 2.0], &[3.0, 4.0], &[5.0], &[6.0]].map(in_sixths)));
    assert!(
        (found["projected"]["generated_tokens"].as_f64().unwrap() - 30.0 * average("/tokens_by_rank/0")).abs() <= 1.0
    );
    assert!(lab.run("probe --run run").contains("Valid questions"));
}

#[test]
fn a_probe_exposes_a_judge_that_passes_everything_and_projects_its_calls() {
    let (lab, judge) =
        (Lab::with_replies(&["Stay low. ", "max: 2x; x <= 3;"]), Server::start(|_| Response::reply("VERDICT: YES")));
    let settings = "--steps 1000 --set sampling.max_new_tokens=1";
    let found = probe(
        &lab,
        &format!("{settings} --set or.verifier=judge --set judge.model=m --set judge.base_url={}", judge.url),
    );
    let verifier = &found["verifier"];
    assert!(verifier["wrongly_passed"].as_u64().unwrap() > 0 && verifier["wrongly_failed"] == 0, "{found}");
    assert!(found["advice"].to_string().contains("disagrees with the exact solver"));
    assert!(found["projected"]["calls"]["judge"].as_u64().unwrap() > 10 * judge.requests().len() as u64);

    let exact = probe(&lab, settings);
    assert_eq!((&exact["verifier"]["agreement"], &exact["verifier"]["accepted"]), (&json!(1.0), &json!(14)));
    assert!(exact["advice"].to_string().contains("warmup.steps"));
}
