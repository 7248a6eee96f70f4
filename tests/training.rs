use crate::support::{LP_REPLIES, Lab, mean, text};
use serde_json::{Value, json};

const GIVEN: &str = "TRAIN --contexts problems.jsonl";

#[test]
fn a_run_trains_both_roles_replays_and_fills_its_folder() {
    let lab = Lab::new();
    let output = lab.exits(0, &format!("{GIVEN} --steps 6 --set warmup.steps=2"));
    let (report, log, run) = (text(&output.stdout), text(&output.stderr), "runs/or-1");
    assert!(
        ["base", "after warm-up", "final", "Question: ", "Answer: ", "runs/or-1/adapter"]
            .iter()
            .all(|part| report.contains(part))
    );
    assert!(["step 6/6: p ", "valid ", "reward ", "tok/s", " left"].iter().all(|part| log.contains(part)), "{log}");

    assert_eq!(lab.metric(run, "/step"), [1, 2, 3, 4, 5, 6]);
    for role in ["scaffolder", "learner"] {
        let mixed = lab.metric(run, &format!("/{role}/mixed_groups")).into_iter().map(|groups| groups != 0);
        assert_eq!(lab.metric(run, &format!("/{role}/updated")), mixed.collect::<Vec<_>>());
        assert!(lab.metric(run, &format!("/{role}/updated")).contains(&json!(true)));
    }
    assert_eq!(
        lab.metric(run, "/replay/steps").iter().map(|steps| steps != 0).collect::<Vec<_>>(),
        [false, false, true, false, false, true]
    );
    let summary = lab.json("runs/or-1/summary.json");
    assert_eq!(
        (&summary["steps"], &summary["generated_tokens"]),
        (&json!(6), &json!((6.0 * mean(&lab.metric(run, "/tokens_by_rank/0"))).round() as u64))
    );
    for stage in ["base", "after_warmup", "final"] {
        assert_eq!(summary["heldout"][stage]["n"], 7);
        assert!((0.0..=1.0).contains(&summary["heldout"][stage]["accuracy"].as_f64().unwrap()));
        assert_eq!(summary["heldout"][stage]["by_kind"].as_object().unwrap().len(), 7);
    }
    for line in lab.lines("runs/or-1/transcripts.jsonl").iter().filter(|line| line["role"] == "learner") {
        assert_eq!(line["reward"] == 1.0, line["reason"] == "correct");
    }
    assert_ne!(lab.bytes("runs/or-1/warmup/adapter_model.safetensors"), lab.adapter(run));

    lab.run("train --config runs/or-1/config.toml");
    assert_eq!(lab.adapter("runs/or-2"), lab.adapter(run));
    lab.run("train --config runs/or-1/config.toml --seed 1");
    assert_ne!(lab.adapter("runs/or-3"), lab.adapter(run));
}

#[test]
fn an_accuracy_over_no_problems_is_null() {
    let lab = Lab::new();
    assert!(lab.run(&format!("{GIVEN} --steps 1 --out run --set eval.size=0")).contains("not measured"));
    let last = &lab.json("run/summary.json")["heldout"]["final"];
    assert_eq!((&last["accuracy"], &last["n"]), (&Value::Null, &json!(0)));
}

#[test]
fn the_sampler_and_the_trainer_agree_in_a_real_step() {
    let lab = Lab::new();
    lab.run(&format!("{GIVEN} --steps 4 --out run --set precision=f32 --set sampling.temperature=0.7 --set stretch.train_on_probes=false --set memory.reuse_gib=0"));
    for role in ["scaffolder", "learner"] {
        let gaps: Vec<f64> =
            lab.metric("run", &format!("/{role}/logprob_gap")).iter().filter_map(Value::as_f64).collect();
        assert!(!gaps.is_empty() && gaps.iter().all(|gap| *gap < 1e-4), "{role}: {gaps:?}");
    }
}

#[test]
fn the_gap_holds_no_part_of_an_update_that_came_between_sampling_and_training() {
    let lab = Lab::new();
    let as_on_a_gpu = "--set precision=f32 --set memory.reuse_gib=0 --set optim.lr=0.05";
    for (run, setting) in [("probes", "turns=serial"), ("together", "turns=together")] {
        lab.run(&format!("{GIVEN} --steps 4 {as_on_a_gpu} --set stretch.{setting} --out {run}"));
        assert!(lab.metric(run, "/scaffolder/updated").contains(&json!(true)));
        let of_learner =
            |field| Vec::from_iter(lab.metric(run, &format!("/learner/{field}")).iter().filter_map(Value::as_f64));
        let gaps = of_learner("logprob_gap");
        assert!(!gaps.is_empty() && gaps.iter().all(|gap| *gap < 1e-4), "{run}: {gaps:?}");
        assert!(of_learner("truncated").iter().all(|share| *share == 0.0));
    }
}

#[test]
fn each_clip_acts_on_attempts_from_before_the_scaffolders_update_and_on_no_others() {
    let lab = Lab::new();
    for (probes, distinct) in [(true, 3), (false, 1)] {
        let mut adapters = std::collections::BTreeSet::new();
        for (below, above) in [(0.01, 0.01), (0.01, 2.0), (1.0, 2.0)] {
            let run = format!("{probes}-{below}-{above}");
            let settings = format!(
                "--set stretch.train_on_probes={probes} --set optim.clip={below} --set optim.clip_high={above}"
            );
            lab.run(&format!("{GIVEN} --steps 4 --set memory.reuse_gib=0 --set optim.lr=0.05 {settings} --out {run}"));
            adapters.insert(lab.adapter(&run));
        }
        assert_eq!(adapters.len(), distinct);
    }
}

#[test]
fn both_roles_reuse_the_samplers_activations_unless_the_weights_have_moved() {
    let lab = Lab::new();
    lab.run(&format!("{GIVEN} --steps 3 --out fresh --set stretch.train_on_probes=false"));
    lab.run(&format!("{GIVEN} --steps 3 --out probes"));
    let tokens =
        |run, role| ["reused", "trained"].map(|kind| mean(&lab.metric(run, &format!("/{role}/{kind}_tokens"))));
    for [reused, trained] in [tokens("fresh", "scaffolder"), tokens("fresh", "learner")] {
        assert!(reused > 0.0 && reused == trained);
    }
    let [reused, trained] = tokens("probes", "learner");
    assert!(reused < trained);
}

#[test]
fn python_programs_train_both_roles() {
    let program = |limit| {
        format!(
            "Stay low.\n```python\nfrom pulp import *\nm = LpProblem('m', LpMaximize)\nm += 2 * LpVariable('x', 0, {limit})\nm.solve()\n```\n"
        )
    };
    let lab = Lab::with_replies(&[&program(3), "Hmm. ", "```python\nprint(6)\n```\n"]);
    lab.run(&format!("{GIVEN} --steps 3 --out run --set or.format=python --set sandbox.allow_unconfined=true"));
    assert!(
        ["/scaffolder/updated", "/learner/updated"].iter().all(|role| lab.metric("run", role).contains(&json!(true)))
    );
}

#[test]
fn an_auditor_without_a_verdict_passes_no_question_and_the_bare_context_is_used() {
    let lab = Lab::new();
    lab.run(&format!("{GIVEN} --steps 1 --out run --set or.audit=true --set or.verifier=consensus"));
    assert_eq!(lab.metric("run", "/scaffolder/audit_failed"), [1.0]);
    assert_eq!(lab.metric("run", "/scaffolder/updated"), [false]);
    assert_eq!(lab.metric("run", "/learner/bare_contexts"), [2]);
}

#[test]
fn a_run_that_learns_nothing_stops_says_why_and_can_go_on() {
    let lab = Lab::with_replies(&["x = 3;", "y = 2;"]);
    lab.says(1, "TRAIN --steps 30 --out run --set sampling.max_new_tokens=1", "20 steps in a row had no mixed group");
    assert_eq!(lab.metric("run", "/step").len(), 20);
    assert!(lab.metric("run", "/scaffolder/kinds").iter().any(|kinds| kinds["exactly"].is_number()));
    assert!(mean(&lab.metric("run", "/learner/cut_off")) > 0.0 && mean(&lab.metric("run", "/learner/reward")) == 0.0);
    assert_eq!(lab.adapter("run"), lab.bytes("run/warmup/adapter_model.safetensors"));
    lab.run("train --resume run");
    assert_eq!(lab.metric("run", "/step").len(), 30);
}

#[test]
fn a_context_that_is_too_long_is_skipped_and_counted() {
    let lab = Lab::with_replies(&LP_REPLIES);
    let line = |question: &str| json!({"question": question, "program": "max: 2x; x <= 4;"}).to_string();
    lab.write("problems.jsonl", ["Short.", &"word ".repeat(600)].map(line).join("\n"));
    assert!(lab.run(&format!("{GIVEN} --steps 2 --out run")).contains("Skipped"));
    assert_eq!(lab.metric("run", "/skipped_contexts"), [1, 1]);
    assert!(lab.lines("run/transcripts.jsonl").iter().all(|line| line["context"] == 0));
}

#[test]
fn a_budget_ends_the_run_and_spaces_its_evaluations() {
    let lab = Lab::new();
    lab.run(&format!("{GIVEN} --out run --set budget_tokens=700 --set eval.during=1"));
    let spent = lab.metric("run", "/tokens_by_rank/0").into_iter().scan(0, |sum, tokens| {
        *sum += tokens.as_u64().unwrap();
        Some(*sum)
    });
    let (spent, summary): (Vec<u64>, _) = (spent.collect(), lab.json("run/summary.json"));
    assert_eq!(spent.iter().position(|tokens| *tokens >= 700), Some(spent.len() - 1));
    let [halfway] = &summary["heldout"]["during"].as_array().unwrap()[..] else { panic!("{summary}") };
    assert_eq!(halfway["generated_tokens"], *spent.iter().find(|tokens| **tokens >= 350).unwrap());
}

#[test]
fn an_alarm_is_logged_once_across_a_resume_and_is_in_the_report() {
    let lab = Lab::new();
    let start = format!("{GIVEN} --steps 8 --stop-after 6 --out run --set sampling.max_new_tokens=1");
    lab.says(0, &start, "alarm at step 5, token limit: ");
    assert!(!text(&lab.exits(0, "train --resume run").stderr).contains("token limit"));
    assert_eq!(text(&lab.bytes("run/report.html")).matches("Try more sampling.max_new_tokens").count(), 1);
}
