//! Given contexts and their base models, in whole runs.

use crate::support::{Lab, text};
use serde_json::{Value, json};

const EIGHT: &str = "Make four at most.\n```lp\nmax: 2x; x <= 4;\n```\n";
const SIX: &str = "Make three at most.\n```lp\nmax: 2x; x <= 3;\n```\n";
const TRAIN: &str = "TRAIN --contexts given.jsonl --set eval.size=0 --set sampling.max_new_tokens=1";

fn write_contexts(lab: &Lab, labels: &[Option<u32>]) {
    let line = |(label, index): (&Option<u32>, u32)| {
        json!({"question": format!("Sell lot L{index}."), "answer": label}).to_string()
    };
    lab.write("given.jsonl", labels.iter().zip(0..).map(line).collect::<Vec<_>>().join("\n"));
}

fn lines_of(lab: &Lab, role: &str, context: usize) -> Vec<Value> {
    let lines = lab.lines("run/transcripts.jsonl").into_iter();
    lines.filter(|line| line["role"] == role && line["context"] == context).collect()
}

#[test]
fn a_context_gets_its_model_once_and_keeps_it_through_a_resume_and_one_without_is_posed_bare() {
    let lab = Lab::with_replies(&[EIGHT, SIX]);
    write_contexts(&lab, &[Some(8), Some(7)]);
    let train = format!("{TRAIN} --steps 3 --set stretch.m=16");
    lab.run(&format!("{train} --out run"));
    lab.run(&format!("{train} --stop-after 1 --out halves"));
    lab.run("train --resume halves");
    lab.assert_same_run("run", "halves");
    assert_eq!(lab.bytes("run/base_models.jsonl"), lab.bytes("halves/base_models.jsonl"));

    let models = lab.lines("run/base_models.jsonl");
    assert_eq!([&models[0]["model"]["program"], &models[0]["model"]["evidence"]], ["max: 2x; x <= 4;", "label"]);
    assert!(models[1]["model"].is_null() && models[1]["reasons"].to_string().contains("not the label"));
    assert_eq!(lab.metric("run", "/base_models/found"), [1, 0, 0]);
    assert_eq!(lab.metric("run", "/base_models/missing"), [1, 1, 1]);
    assert_eq!(lab.json("run/summary.json")["base_models"]["found"], 1);

    lab.run("export run --out exported");
    assert!(text(&lab.bytes("exported/README.md")).contains("To write a problem"));

    let written = lines_of(&lab, "scaffolder", 0);
    assert!(written.iter().any(|line| line["question"] == "Sell lot L0. Make three at most."));
    assert!(written.iter().filter(|line| line["text"] == EIGHT).all(|line| line["reward"] == 0.0));
    assert!(lines_of(&lab, "scaffolder", 1).iter().all(|line| line["kind"] == "bare"));
    assert_eq!(lines_of(&lab, "learner", 1).len(), 3 * 16);
}

#[test]
fn contexts_without_any_label_are_refused_with_what_works() {
    let lab = Lab::new();
    write_contexts(&lab, &[None, None]);
    for domain in ["or", "math"] {
        let message = text(&lab.exits(2, &format!("{TRAIN} --domain {domain} --out run")).stderr);
        assert!(message.contains("labels") && message.contains(&format!("{domain}.verifier=judge")), "{message}");
        assert!(!lab.path("run").exists());
    }
}

#[test]
fn agreement_stands_in_for_a_label_only_after_it_was_right_nine_times_in_ten() {
    // Nearly all that this model writes comes to 8.
    let replies: Vec<String> = (0..40).map(|spaces| EIGHT.to_string() + &" ".repeat(spaces)).collect();
    let lab = Lab::with_replies(&Vec::from_iter(replies.iter().map(String::as_str)));
    for (right, wrong, is_trusted) in [(27, 3, true), (26, 4, false), (29, 0, false)] {
        let labels = [vec![None], vec![Some(8); right], vec![Some(9); wrong]].concat();
        write_contexts(&lab, &labels);
        let run = format!("run-{right}");
        let words = format!("{TRAIN} --steps 2 --set stretch.contexts_per_step={} --out {run}", labels.len());
        lab.says(0, &words, "have no answer");
        assert_eq!(
            lab.json(&format!("{run}/summary.json"))["base_models"]["agreement"],
            json!({"checked": right + wrong, "right": right})
        );
        let unlabelled = &lab.lines(&format!("{run}/base_models.jsonl"))[0];
        assert_eq!(unlabelled["model"]["evidence"] == "agreement", is_trusted, "{unlabelled}");
        let was_attempted = lab.lines(&format!("{run}/transcripts.jsonl")).iter().any(|line| line["context"] == 0);
        assert_eq!(was_attempted, is_trusted);
    }
}

#[test]
fn an_audits_reply_has_its_own_limit() {
    let lab = Lab::new();
    let tokens = |limit: usize| {
        let audited =
            format!("--set or.audit=true --set sampling.max_audit_tokens={limit} --set sampling.max_prompt_tokens=480");
        lab.run(&format!("TRAIN --contexts problems.jsonl --steps 2 {audited} --out run-{limit}"));
        lab.json(&format!("run-{limit}/summary.json"))["generated_tokens"].as_u64().unwrap()
    };
    // The tiny model's likeliest reply never ends, and no limit makes it a restatement.
    let [one, ten, twenty] = [1, 10, 20].map(tokens);
    assert!(ten > one && (twenty - ten) * 9 == (ten - one) * 10, "{one} {ten} {twenty}");
}
