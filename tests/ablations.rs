use crate::support::{LP_REPLIES, Lab, mean};
use serde_json::{Value, json};
use stretch_loopback::{Response, Server};

const GIVEN: &str = "TRAIN --contexts problems.jsonl";

fn weights(lab: &Lab, folder: &str) -> Vec<u8> {
    lab.bytes(&format!("{folder}/adapter_model.safetensors"))
}

fn said(lab: &Lab, run: &str, role: &str) -> Vec<Value> {
    lab.lines(&format!("{run}/transcripts.jsonl")).into_iter().filter(|line| line["role"] == role).collect()
}

fn p_of(question: &Value) -> Option<f64> {
    question["reason"].as_str().unwrap().strip_prefix("valid, p = ").map(|p| p.parse().unwrap())
}

/// The rewards at each question that was tried.
fn groups(lab: &Lab, run: &str) -> Vec<Vec<f64>> {
    let attempts = said(lab, run, "learner");
    let groups = attempts.chunk_by(|a, b| ["step", "turn", "context", "index"].iter().all(|key| a[key] == b[key]));
    groups.map(|group| group.iter().map(|line| line["reward"].as_f64().unwrap()).collect()).collect()
}

#[test]
fn the_control_learns_without_a_scaffolder() {
    let lab = Lab::new();
    lab.run(&format!("{GIVEN} --steps 30 --out run --ablation static --set replay.lambda=0"));
    lab.run(&format!("{GIVEN} --steps 30 --out still --ablation static --set optim.lr=0"));
    let [trained, untrained] = ["run", "still"].map(|run| mean(&lab.metric(run, "/learner/reward")[20..]));
    assert!(trained > untrained + 0.3, "{trained} against {untrained}");
    assert!(lab.metric("run", "/replay/steps").iter().all(|steps| steps == 0));
    assert!(lab.lines("run/transcripts.jsonl").iter().all(|line| line["role"] == "learner" || line["text"] == ""));
}

#[test]
fn a_frozen_scaffolder_writes_the_same_questions_however_the_learner_moves() {
    let lab = Lab::new();
    let questions = |run: &str, settings: &str| -> Vec<Value> {
        lab.run(&format!("{GIVEN} --steps 6 --out {run} {settings}"));
        let lines = lab.lines(&format!("{run}/transcripts.jsonl"));
        lines.iter().filter(|line| line["role"] == "scaffolder").map(|line| line["text"].clone()).collect()
    };
    let untrained = questions("still", "--set optim.lr=0");
    assert_eq!(questions("frozen", "--ablation frozen-scaffolder"), untrained);
    assert_ne!(questions("full", ""), untrained);
    assert_ne!(lab.adapter("frozen"), lab.adapter("still"));
    assert!(!lab.metric("frozen", "/scaffolder/updated").contains(&json!(true)));
}

#[test]
fn reward_ablations_change_what_a_question_earns() {
    let lab = Lab::new();
    type Formula = fn(f64) -> f64;
    let formulas: [(&str, Formula); 4] = [
        ("paper", |p| p * (1.0 - p)),
        ("binary-reward", |_| 1.0),
        ("target-0.2", |p| p.powf(0.4) * (1.0 - p).powf(1.6)),
        ("target-0.8", |p| p.powf(1.6) * (1.0 - p).powf(0.4)),
    ];
    for (ablation, formula) in formulas {
        lab.run(&format!("{GIVEN} --steps 2 --out {ablation} --ablation {ablation} --set stretch.m=10"));
        let mut checked = 0;
        for line in
            lab.lines(&format!("{ablation}/transcripts.jsonl")).iter().filter(|line| line["role"] == "scaffolder")
        {
            let p = line["reason"].as_str().unwrap().strip_prefix("valid, p = ").map(|p| p.parse().unwrap());
            let expected = p.filter(|p| 0.0 < *p && *p < 1.0).map_or(0.0, formula);
            assert!((line["reward"].as_f64().unwrap() - expected).abs() < 1e-12, "{line}");
            checked += usize::from(expected > 0.0);
        }
        assert!(checked > 0);
    }
}

#[test]
fn supervised_steps_move_the_frozen_scaffolder_alone_and_only_once() {
    let lab = Lab::new();
    lab.run(&format!("{GIVEN} --steps 4 --stop-after 1 --out run --ablation sft-frozen-scaffolder --set stretch.scaffolder_sft_steps=2"));
    let taught = weights(&lab, "run/scaffolder");
    lab.run("train --resume run");
    assert!(taught != weights(&lab, "run/warmup") && taught == weights(&lab, "run/scaffolder"));
    lab.run(&format!("{GIVEN} --steps 1 --out still --ablation sft-frozen-scaffolder --set optim.lr=0"));
    assert!(lab.adapter("still") == weights(&lab, "still/warmup"));
}

#[test]
fn an_external_scaffolder_writes_the_questions_and_a_missing_reply_is_unscored() {
    let lab = Lab::new();
    let server = Server::start(|request| match request.last_message().contains("lamps") {
        true => Response::passing_fault(0),
        false => Response::reply(LP_REPLIES[0]),
    });
    let start = format!("{GIVEN} --steps 2 --ablation external-scaffolder");
    lab.says(2, &start, "scaffolder.base_url");
    for table in ["scaffolder", "judge"] {
        lab.run(&format!(
            "{start} --out {table} --set {table}.base_url={} --set {table}.model=m --set {table}.retries=0",
            server.url
        ));
        for line in said(&lab, table, "scaffolder").iter().filter(|line| line["kind"] != "bare") {
            let expected = if line["context"] == 2 { ("", true) } else { (LP_REPLIES[0], false) };
            assert_eq!((line["text"].as_str().unwrap(), line["reward"].is_null()), expected);
        }
        assert_eq!(lab.metric(table, "/scaffolder/updated"), [false, false]);
        assert!(lab.metric(table, "/learner/updated").contains(&json!(true)));
    }
    let requests = server.requests();
    assert_eq!(lab.json("judge/summary.json")["usage"]["scaffolder"]["calls"], requests.len() / 2);
    // It has had no warm-up, so it gets the whole instructions although the preset's prompts are short.
    assert!(
        requests
            .iter()
            .all(|request| request.body["temperature"] == 1.0 && request.body.to_string().contains("about half"))
    );
}

#[test]
fn separate_adapters_keep_one_roles_training_from_the_other() {
    let lab = Lab::new();
    let moved = |run: &str, settings: &str| {
        lab.run(&format!("{GIVEN} --steps 3 --out {run} --ablation separate-adapters {settings}"));
        ["scaffolder", "adapter"]
            .map(|role| weights(&lab, &format!("{run}/{role}")) != weights(&lab, &format!("{run}/warmup")))
    };
    assert_eq!(moved("learner", "--set optim.scaffolder_lr_scale=0 --set replay.lambda=0"), [false, true]);
    // No p out of six attempts is 0.01, so the Learner gets neither groups nor answers to replay.
    assert_eq!(moved("scaffolder", "--set stretch.keep_p=[0.01,0.01]"), [true, false]);
    let replayed = moved("replayed", "--set optim.scaffolder_lr_scale=0 --set stretch.n=24");
    assert_ne!(lab.metric("replayed", "/replay/questions")[2], 0);
    assert_eq!(replayed, [true, true]);
}

#[test]
fn without_replay_a_run_is_the_same_until_the_first_pass() {
    let lab = Lab::new();
    for (steps, same) in [(2, true), (3, false)] {
        let [with, without] = ["full", "no-replay"].map(|ablation| {
            lab.run(&format!("{GIVEN} --steps {steps} --out {ablation}{steps} --ablation {ablation}"));
            lab.adapter(&format!("{ablation}{steps}"))
        });
        assert_eq!(with == without, same);
    }
}

#[test]
fn absolute_zero_pays_for_failure_and_fines_wrong_and_malformed_replies() {
    let lab = Lab::new();
    lab.run(&format!("{GIVEN} --steps 3 --out run --ablation azr --set stretch.m=10"));
    for line in said(&lab, "run", "scaffolder") {
        let expected = p_of(&line).map_or(-1.0, |p| if p > 0.0 { 1.0 - p } else { 0.0 });
        assert!((line["reward"].as_f64().unwrap() - expected).abs() < 1e-12, "{line}");
    }
    let attempts = said(&lab, "run", "learner");
    for line in &attempts {
        let reason = line["reason"].as_str().unwrap();
        assert_eq!(
            line["reward"],
            if reason == "correct" {
                1.0
            } else if reason.starts_with("its optimum is") {
                -0.5
            } else {
                -1.0
            }
        );
    }
    assert!([1.0, -0.5, -1.0].iter().all(|reward| attempts.iter().any(|line| line["reward"] == *reward)));
    assert_eq!(lab.metric("run", "/replay/steps"), [0, 0, 0]);
}

#[test]
fn r_zero_labels_by_majority_penalises_repeats_and_keeps_a_band_of_p() {
    let lab = Lab::with_replies(&["Stay low ", "max: 2x; x <= 3;", "max: 2x; x <= 5;"]);
    lab.run(&format!("{GIVEN} --steps 8 --out run --ablation r-zero --set stretch.m=5 --set sampling.max_new_tokens=1 --set stretch.n=6"));
    assert!(
        said(&lab, "run", "learner")
            .iter()
            .all(|line| (line["reward"] == 1.0) == (line["reason"] == "it agrees with the consensus"))
    );
    let in_band = |rewards: &&Vec<f64>| (2.0..=4.0).contains(&rewards.iter().sum());
    let kept = groups(&lab, "run").iter().filter(in_band).count();
    assert!(kept > 0 && kept as f64 == 8.0 * mean(&lab.metric("run", "/learner/mixed_groups")));
    // There is only one valid text, so each question is worded like all the others, if there are any.
    for line in said(&lab, "run", "scaffolder").iter().filter(|line| line["turn"] == "scaffolder") {
        let repetition =
            lab.metric("run", "/scaffolder/repetition")[line["step"].as_u64().unwrap() as usize - 1].as_f64();
        let expected = p_of(line).map_or(0.0, |p| (1.0 - 2.0 * (p - 0.5).abs() - repetition.unwrap()).max(0.0));
        assert!((line["reward"].as_f64().unwrap() - expected).abs() < 1e-12, "{line}");
    }
    assert!(lab.metric("run", "/scaffolder/repetition").contains(&json!(1.0)) && lab.path("run/scaffolder").exists());
}

#[test]
fn the_papers_method_is_the_same_as_an_ablation_and_as_a_file() {
    let lab = Lab::new();
    lab.write("paper.toml", include_str!("../configs/paper.toml"));
    let settings = |how: &str| lab.run(&format!("train --domain or --backbone model --device cpu --dry-run {how}"));
    let paper = settings("--ablation paper");
    assert_eq!(paper.replace("\"paper\"", "\"full\""), settings("--config paper.toml"));
    assert!(
        ["n = 8", "lr = 0.00002", "loss = \"sequence\"", "train_on_probes = false"]
            .iter()
            .all(|line| paper.contains(line)),
        "{paper}"
    );
}

#[test]
fn the_kl_term_holds_the_policy_near_the_backbone() {
    let lab = Lab::new();
    let [loose, tight] = ["0.001", "30"].map(|weight| {
        lab.run(&format!(
            "{GIVEN} --steps 12 --out {weight} --ablation static --set replay.lambda=0 --set optim.kl={weight}"
        ));
        lab.metric(weight, "/learner/kl").iter().rev().find_map(Value::as_f64).unwrap()
    });
    assert!(tight < loose / 2.0, "{tight} against {loose}");
}

#[test]
fn an_entropy_bonus_keeps_its_role_uncertain() {
    let lab = Lab::new();
    let entropy = |run: &str, role: &str, setting: &str| {
        lab.run(&format!(
            "{GIVEN} --steps 16 --out {run} --set replay.lambda=0 --set stretch.adapters=separate {setting}"
        ));
        let all = lab.metric(run, &format!("/{role}/entropy"));
        mean(&Vec::from_iter(all[8..].iter().filter(|entropy| entropy.is_number()).cloned()))
    };
    for (role, key) in [("learner", "entropy"), ("scaffolder", "scaffolder_entropy")] {
        let [without, with] =
            [0, 30].map(|weight| entropy(&format!("{role}{weight}"), role, &format!("--set optim.{key}={weight}")));
        assert!(with > without, "{role}: {with} against {without}");
    }
}

#[test]
fn the_shuffled_control_gives_a_groups_rewards_to_other_questions() {
    let lab = Lab::new();
    let [own, shuffled] = ["full", "shuffled-reward"].map(|arm| {
        lab.run(&format!("{GIVEN} --steps 6 --out {arm} --ablation {arm} --set optim.lr=0"));
        let questions = said(&lab, arm, "scaffolder");
        let groups = questions.chunk_by(|a, b| ["step", "turn", "context"].iter().all(|key| a[key] == b[key]));
        Vec::from_iter(groups.map(|group| Vec::from_iter(group.iter().map(|line| line["reward"].to_string()))))
    });
    assert_ne!(own, shuffled);
    for (mut own, mut shuffled) in own.into_iter().zip(shuffled) {
        own.sort();
        shuffled.sort();
        assert_eq!(own, shuffled);
    }
}
