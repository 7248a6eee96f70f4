//! What the policy caused is scored, and a figure is stated only where it has a meaning.

use crate::{
    grpo::{chat, grpo, lab, rows},
    support::mean,
};
use serde_json::json;

const DATA: &str = "--data train.jsonl --eval-data validation.jsonl";

#[test]
fn an_episode_whose_result_does_not_fit_is_scored_without_it() {
    let lab = lab(&[r#"<tool_call>{"name": "dump"}</tool_call>"#, "1 "]);
    lab.write(
        "mine.py",
        "def dump() -> str: return 'word ' * 2000\n\
         def answered(completions, **_):\n    \
         assert all(chat[-1]['role'] == 'assistant' for chat in completions)\n    \
         return [float(chat[-1]['content'] == '1 ') for chat in completions]\n",
    );
    lab.run(&grpo(&format!("{DATA} --reward mine.py:answered --tools mine.py:dump --steps 1 --out run")));
    let base = &lab.json("run/summary.json")["heldout"]["base"];
    assert!(base["n"] == 40 && base["accuracy"].as_f64().unwrap() < 0.7, "{base}");
    assert_eq!(lab.metric("run", "/learner/unscored"), [0]);
}

#[test]
fn each_episode_is_scored_by_the_environment_whose_text_it_read() {
    let lab = lab(&["1 ", "2 "]);
    lab.write(
        "mine.py",
        "import os\nclass Door:\n    \
         def reset(self, **_):\n        self.code = 1 + os.urandom(1)[0]\n        return 'knock ' * self.code\n    \
         def get_reward(self): return self.code\n\
         def make_door(): return Door()\n",
    );
    lab.run(&grpo("--data train.jsonl --environment mine.py:make_door --steps 1 --out run"));
    for line in lab.lines("run/transcripts.jsonl").iter().filter(|line| line["role"] == "learner") {
        assert_eq!(line["reward"], line["question"].as_str().unwrap().matches("knock").count() as f64);
    }
    assert_eq!(lab.metric("run", "/learner/updated"), [true]);
    assert!(mean(&lab.metric("run", "/learner/logprob_gap")) < 0.01);
}

#[test]
fn several_rewards_have_their_means_and_an_accuracy_only_if_one_is_named() {
    let lab = lab(&["1 ", "x "]);
    let train = grpo(&format!("{DATA} --reward rewards.py:right,penalty --steps 1"));
    assert!(lab.run(&format!("{train} --out unnamed")).starts_with("Held-out rewards"));
    lab.run(&format!("{train} --set reward.success=right --out named"));
    let [unnamed, named] =
        ["unnamed", "named"].map(|run| lab.json(&format!("{run}/summary.json"))["heldout"]["final"].take());
    assert!(unnamed["accuracy"].is_null() && unnamed["rewards"]["penalty"] == -2.0, "{unnamed}");
    assert_eq!(named["accuracy"], unnamed["rewards"]["right"]);
    assert_eq!(lab.metric("unnamed", "/learner/solved"), [json!(null)]);

    lab.run("eval --domain grpo --run unnamed --out scores");
    let scores = lab.json("scores/summary.json");
    assert!(scores["accuracy"].is_null() && scores["rewards"] == unnamed["rewards"], "{scores}");
    lab.says(2, &format!("{train} --set reward.success=wrong --out typo"), "none of the rewards");
}

#[test]
fn a_run_that_scores_nothing_fails_and_a_huge_penalty_is_scored() {
    let lab = lab(&["1 ", "x "]);
    lab.write(
        "mine.py",
        "def nothing(completions, **_): return [None] * len(completions)\n\
         def harsh(completions, **_): return [-1e300 * (chat[0]['content'] == 'x ') for chat in completions]\n",
    );
    lab.says(
        1,
        &grpo("--data train.jsonl --reward mine.py:nothing --out none"),
        "no attempt has been scored in 2 steps",
    );
    lab.says(1, "train --resume none", "no attempt has been scored");
    lab.run(&grpo("--data train.jsonl --reward mine.py:harsh --steps 1 --out harsh"));
    assert!(lab.lines("harsh/transcripts.jsonl").iter().any(|line| line["reward"] == -1e15));
    assert_eq!(lab.metric("harsh", "/learner/updated"), [true]);
}

#[test]
fn a_repeated_problem_counts_once_in_a_run_as_in_its_evaluation() {
    let lab = lab(&["1 ", "2 "]);
    lab.write(
        "validation.jsonl",
        rows(3, |words| chat(words + "more")) + &rows(1, |words| chat(words + "more")).repeat(9),
    );
    lab.run(&grpo(&format!("{DATA} --reward rewards.py:right --steps 1 --out run")));
    lab.run("eval --domain grpo --run run --out once");
    let last = &lab.json("run/summary.json")["heldout"]["final"];
    let once = lab.json("once/summary.json");
    assert_eq!(json!([last["accuracy"], last["n"], last["unscored"]]), json!([once["accuracy"], 3, 0]));
    lab.run("eval --domain grpo --run run --samples 4 --out often");
    let often = lab.json("often/summary.json");
    assert!((often["accuracy"].as_f64().unwrap() - often["pass_at_k"]["1"].as_f64().unwrap()).abs() < 1e-12);

    lab.write("sums.jsonl", r#"{"question": "word word", "answer": 1} {"question": "Halve 2.", "answer": 1}"#);
    lab.run("eval --domain math --run run --data sums.jsonl --set sampling.max_new_tokens=1 --out sums");
    assert_eq!(lab.json("sums/summary.json")["trained_on"], 1);
}

#[test]
fn a_sweep_finds_no_winner_between_arms_that_only_weigh_their_rewards_differently() {
    let lab = lab(&["1 ", "x "]);
    let settings = "ablations = ['full', 'heavy']\nseeds = [1, 2]\ndomain = 'grpo'\nbackbone = 'model'\nsteps = 1\n\
        contexts = 'train.jsonl'\ngrpo = { reward = 'rewards.py:right,penalty', eval_data = 'validation.jsonl' }\n\
        sampling.max_new_tokens = 1\n[arms.heavy]\ngrpo.weights = [9, 1]";
    lab.write("sweep.toml", settings);
    let table = lab.run("sweep sweep.toml --out sweep");
    assert!(table.contains("mean reward") && !table.contains("differs") && !table.contains('+'), "{table}");
}
