//! Plain GRPO: rows, reward functions as TRL calls them, and tools.

use crate::support::{Lab, mean, text};
use serde_json::{Value, json};
use std::fs;

const REWARDS: &str = r#"
def said(completion): return completion if isinstance(completion, str) else completion[0]["content"]
def right(prompts, completions, completion_ids, answer, **columns):
    assert all(type(prompt) is type(completion) for prompt, completion in zip(prompts, completions))
    assert len(completion_ids) == len(answer) == len(completions)
    return [float(said(completion).strip() == truth) for completion, truth in zip(completions, answer)]
async def penalty(completions, **_): return [-2 if said(completion) == "x " else None for completion in completions]
def short(completions, **_): return [1.0]
def nan(completions, **_): return [float("nan")] * len(completions)
def other_column(completions, solution, **_): return [0.0] * len(completions)
def by_key(completions, **columns): return columns["solution"]
def late(completions, trainer_state, **_): return [1 / (2 - trainer_state.global_step)] * len(completions)
"#;
const SETTINGS: &str =
    "--backbone model --device cpu --set lora.rank=4 --set sampling.max_new_tokens=1 --set optim.lr=0.02";

pub fn rows(count: usize, prompt: impl Fn(String) -> Value) -> String {
    (1..=count).map(|words| format!("{}\n", json!({"prompt": prompt("word ".repeat(words)), "answer": "1"}))).collect()
}

pub fn chat(content: String) -> Value {
    json!([{"role": "user", "content": content}])
}

pub fn lab(replies: &[&str]) -> Lab {
    let lab = Lab::with_replies(replies);
    lab.write("rewards.py", REWARDS);
    lab.write("train.jsonl", rows(8, chat));
    lab.write("validation.jsonl", rows(40, |words| chat(words + "more")));
    lab
}

pub fn grpo(arguments: &str) -> String {
    format!("grpo {SETTINGS} {arguments}")
}

#[test]
fn it_learns_from_weighted_functions_samples_each_prompt_once_and_resumes_without_its_files() {
    let lab = lab(&["1 ", "2 ", "x "]);
    let train = grpo("--data train.jsonl --eval-data validation.jsonl --reward rewards.py:right,penalty --steps 12");
    let train = format!("{train} --set grpo.weights=[3,0.5] --set reward.success=3 --set optim.kl=0.01");
    lab.run(&format!("{train} --out whole"));
    let score = |when: &str| lab.json("whole/summary.json")["heldout"][when]["score"].as_f64().unwrap();
    assert!(score("final") > score("base") + 1.0, "{} to {}", score("base"), score("final"));
    assert_eq!(mean(&lab.metric("whole", "/tokens_by_rank/0")), 4.0 * 8.0);
    assert_eq!(lab.metric("whole", "/learner/rewards/right"), lab.metric("whole", "/learner/solved"));
    for line in lab.lines("whole/transcripts.jsonl").iter().filter(|line| line["role"] == "learner") {
        let expected =
            [("1 ", 3.0), ("x ", -1.0)].iter().find(|(said, _)| line["text"] == *said).map_or(0.0, |due| due.1);
        assert_eq!(line["reward"], expected);
    }

    lab.run(&format!("{train} --stop-after 5 --out half"));
    for name in ["rewards.py", "train.jsonl"] {
        fs::remove_file(lab.path(name)).unwrap();
    }
    lab.run("train --resume half");
    lab.assert_same_run("whole", "half");
    lab.run("export whole --out lora");
    lab.run("eval --domain grpo --data validation.jsonl --run whole --samples 3 --out scores");
    let at_k = &lab.json("scores/summary.json")["pass_at_k"];
    assert!(at_k["1"].as_f64().unwrap() > 0.5 && at_k["3"].as_f64() >= at_k["1"].as_f64());
}

#[test]
fn plain_texts_verls_layout_and_tables_are_read() {
    let lab = lab(&["1 ", "2 "]);
    lab.write("texts.jsonl", rows(4, Value::from));
    lab.run(&grpo("--data texts.jsonl --reward rewards.py:right --out texts"));
    assert!(mean(&lab.metric("texts", "/learner/prompt_tokens")) == 2.5);

    lab.write("table.csv", "My sums\n\nQuestion;answer\nWhat is 0 + 1?; 1\n;\n");
    let read: Value = serde_json::from_str(&lab.run("data --domain grpo table.csv")).unwrap();
    assert_eq!((&read["prompt"], &read["answer"]), (&chat("What is 0 + 1?".into()), &json!("1")));

    let verl = json!({"data_source": "sums", "prompt": chat("Go".into()), "reward_model": {"ground_truth": "2"}});
    // A reply of one token is cut off, and so counts only with a box.
    let lab = self::lab(&[r"\boxed{1}", r"\boxed{2}", "2 "]);
    lab.write("verl.jsonl", verl);
    lab.run(&grpo("--data verl.jsonl --reward math --steps 2 --out verl"));
    let attempts = lab.lines("verl/transcripts.jsonl").into_iter().filter(|line| line["role"] == "learner");
    let (right, wrong): (Vec<_>, Vec<_>) = attempts.partition(|line| line["text"] == r"\boxed{2}");
    assert!(!right.is_empty() && right.iter().all(|line| line["reward"] == 1.0 && line["kind"] == "sums"));
    assert!(wrong.iter().all(|line| line["reward"] == 0.0));
}

#[test]
fn what_cannot_work_is_refused_before_the_weights_are_read() {
    let lab = lab(&["1 "]);
    fs::remove_file(lab.path("model/model.safetensors")).unwrap();
    lab.write("no-prompt.jsonl", json!({"text": "Hi"}));
    lab.write("no-answer.jsonl", json!({"prompt": "Hi"}));
    lab.write("bad-role.jsonl", json!({"prompt": [{"role": "me", "content": "Hi"}]}));
    for (arguments, cause) in [
        ("--data train.jsonl --reward rewards.py:absent", "no function `absent`, only: said, right"),
        ("--data train.jsonl --reward absent.py:right", "absent.py"),
        ("--data train.jsonl --reward rewards.py", "FILE.py:NAME"),
        ("--data train.jsonl", "needs --reward"),
        ("--data train.jsonl --reward rewards.py:short", "short(): it returned a list of length 1 for 24 completions"),
        ("--data train.jsonl --reward rewards.py:nan", "nan(): it must return a finite number"),
        ("--data train.jsonl --reward rewards.py:other_column", "needs the column `solution`"),
        ("--data train.jsonl --reward rewards.py:by_key", "KeyError: 'solution'"),
        ("--data train.jsonl --eval-data no-answer.jsonl --reward rewards.py:right", "in the validation data"),
        ("--data train.jsonl --reward rewards.py:right --set grpo.weights=[1,2]", "one number for each"),
        ("--data train.jsonl --reward rewards.py:right --ablation frozen-scaffolder", "no Scaffolder"),
        ("--data no-prompt.jsonl --reward math", "no `prompt` column, only: text"),
        ("--data no-answer.jsonl --reward math", "no answer in a column `answer`"),
        ("--data bad-role.jsonl --reward math", "line 1: a message's role"),
        ("--data data/absent.jsonl --reward math", "No such file"),
    ] {
        lab.says(2, &grpo(&format!("{arguments} --out run")), cause);
        assert!(!lab.path("run").exists(), "{cause}");
    }
}

#[test]
fn a_function_that_fails_later_stops_the_run_and_its_mended_copy_goes_on() {
    let lab = lab(&["1 "]);
    let train = grpo("--data train.jsonl --reward rewards.py:late --steps 4 --out run");
    lab.says(1, &train, "ZeroDivisionError");
    assert_eq!(lab.json("run/summary.json")["steps"], 2);
    assert_eq!(lab.metric("run", "/learner/reward"), [0.5, 1.0]);
    lab.write("run/checkpoints/domain.py", REWARDS.replace("(2 -", "(4 -"));
    lab.run("grpo --resume run");
    assert_eq!(lab.metric("run", "/learner/reward"), [0.5, 1.0, 0.5, 1.0]);
}

const TOOLS: &str = r#"
class Counter:
    def reset(self, answer, **_): self.count = int(answer)
    def add(self, amount: int) -> int:
        self.count += amount
        return self.count

def counted(completions, environments, **_):
    for chat, counter in zip(completions, environments):
        results = [message for message in chat if message["role"] == "tool"]
        sums = [message["content"] for message in results if message["name"] == "add"]
        assert sums == [str(count) for count in range(3, counter.count + 1, 2)], (chat, counter.count)
        assert all("not found" in message["content"] for message in results if message["name"] != "add")
        assert all("tool_calls" in message for message in chat[:-1] if message["role"] == "assistant")
    return [counter.count for counter in environments]
"#;

#[test]
fn each_episode_has_its_own_tools_and_only_the_policys_tokens_are_trained() {
    let add = r#"<tool_call>{"name": "add", "arguments": {"amount": 2}}</tool_call>"#;
    let lab = lab(&[add, r#"<tool_call>{"name": "other", "arguments": {}}</tool_call>"#, "Done."]);
    lab.write("tools.py", TOOLS);
    let train =
        grpo("--data train.jsonl --eval-data validation.jsonl --reward tools.py:counted --tools tools.py:Counter");
    let train = format!("{train} --steps 8 --set custom.max_turns=4 --set optim.kl=0.001 --set eval.during=0");
    lab.run(&format!("{train} --out run"));
    let rewards = lab.metric("run", "/learner/reward");
    assert!(mean(&rewards[6..]) > mean(&rewards[..2]) + 1.0, "{rewards:?}");
    assert_eq!(lab.metric("run", "/learner/trained_tokens"), lab.metric("run", "/tokens_by_rank/0"));
    assert!(text(&lab.bytes("run/transcripts.jsonl")).contains("Tool: 7"));

    lab.run(&format!("{train} --stop-after 3 --out half"));
    lab.run("train --resume half");
    lab.assert_same_run("run", "half");
    lab.run("eval --domain grpo --data validation.jsonl --run run --out scores");
    assert!(lab.json("scores/summary.json")["score"].as_f64().unwrap() > 2.0);
    assert_eval_gives_the_final_score(&lab, "run");
}

#[test]
fn a_reward_gets_the_thinking_of_a_reply_that_calls_a_tool() {
    let lab = lab(&[r#"<think>Hm.</think> So: <tool_call>{"name": "add", "arguments": {"amount": 2}}</tool_call>"#]);
    let reward = r#"
def thought(completions, **_):
    assert all(chat[0]["content"] == "<think>Hm.</think> So:" for chat in completions if "tool_calls" in chat[0])
    return [float("tool_calls" in chat[0]) for chat in completions]
"#;
    lab.write("tools.py", [TOOLS, reward].concat());
    lab.run(&grpo("--data train.jsonl --reward tools.py:thought --tools tools.py:Counter --steps 1 --out run"));
    assert!(mean(&lab.metric("run", "/learner/reward")) > 0.0, "no reply called the tool");
}

#[track_caller]
fn assert_eval_gives_the_final_score(lab: &Lab, run: &str) {
    let own = lab.json(&format!("{run}/summary.json"))["heldout"]["final"].take();
    let again: Value =
        serde_json::from_str(&lab.run(&format!("eval --domain grpo --run {run} --out {run}-again"))).unwrap();
    assert_eq!(again["scored"], own["n"]);
    let difference = again["score"].as_f64().unwrap() - own["score"].as_f64().unwrap();
    assert!(difference.abs() < 1e-9, "{again} and {own}");
}

#[test]
fn eval_gives_a_runs_final_score_where_the_reward_reads_ids_and_steps() {
    let lab = lab(&["1 ", "2 ", "x "]);
    lab.write(
        "ids.py",
        "def by_ids(completion_ids, trainer_state, **_):\n    \
         return [sum(ids) + trainer_state.global_step + trainer_state.max_steps for ids in completion_ids]\n",
    );
    let train = grpo("--data train.jsonl --eval-data validation.jsonl --reward ids.py:by_ids --steps 2 --seed 7");
    lab.run(&format!(
        "{train} --set sampling.max_new_tokens=4 --set eval.temperature=0.8 --set eval.size=30 --out run"
    ));
    assert!(lab.json("run/summary.json")["heldout"]["final"]["score"].as_f64().unwrap() > 5.0);
    assert_eval_gives_the_final_score(&lab, "run");

    lab.run("eval --domain grpo --backbone model --adapter run/warmup --out start");
    let compared: Value = serde_json::from_str(&lab.run("eval --compare start run-again")).unwrap();
    assert!(compared["score"]["n"] == 30 && compared["sr"].is_null(), "{compared}");
}

#[test]
fn a_run_holds_only_the_settings_that_it_reads_and_refuses_the_others() {
    let lab = lab(&["1 ", "2 "]);
    let train = grpo("--data train.jsonl --reward rewards.py:right --steps 1");
    for (more, key) in [
        ("--set stretch.n=16", "stretch.n"),
        ("--set or.format=lp", "or.format"),
        ("--set warmup.steps=1", "warmup.steps"),
        ("--set replay.lambda=1", "replay.lambda"),
        ("--ablation azr", "stretch."),
    ] {
        lab.says(2, &format!("{train} {more} --out run"), &format!("`{key}"));
    }
    lab.says(2, &format!("{train} --ablation static --out run"), "is for self-play");
    lab.says(2, "TRAIN --set grpo.eval_data=validation.jsonl", "`grpo.eval_data` is for `stretch grpo`");
    lab.says(2, "TRAIN --set math.largest=9", "`math.largest` is for --domain math");

    lab.run(&format!("{train} --out run"));
    let stored = text(&lab.bytes("run/config.toml"));
    assert!(["[or]", "[curriculum]", "scaffolder"].iter().all(|absent| !stored.contains(absent)), "{stored}");
    for (log, absent) in [("metrics.jsonl", "scaffolder"), ("metrics.jsonl", "replay"), ("transcripts.jsonl", "turn\"")]
    {
        let logged = text(&lab.bytes(&format!("run/{log}")));
        assert!(logged.contains("learner") && !logged.contains(absent), "{logged}");
    }
    lab.says(2, "train --fork run --set stretch.n=3 --out fork", "`stretch.n` is for self-play");
    lab.run("train --config run/config.toml --out again");
    assert!(lab.adapter("run") == lab.adapter("again"));

    let seller = "seller = { base_url = 'http://127.0.0.1:9', model = 'm' }";
    for file in [include_str!("../configs/paper.toml"), include_str!("../configs/defaults.toml"), seller] {
        lab.write("shared.toml", file);
        lab.run("TRAIN --config shared.toml --backbone model --device cpu --set sampling.max_new_tokens=3 --dry-run");
    }
}

#[test]
fn a_sweep_compares_options_of_the_loss() {
    let lab = lab(&["1 ", "2 "]);
    let settings = "ablations = ['full', 'dr']\nseeds = [1]\ndomain = 'grpo'\nbackbone = 'model'\nsteps = 2\n\
        contexts = 'train.jsonl'\ngrpo = { reward = 'rewards.py:right', eval_data = 'validation.jsonl' }\n\
        sampling.max_new_tokens = 1\n[arms.dr]\noptim = { advantages = 'centred', loss = 'constant' }";
    lab.write("sweep.toml", settings);
    assert!(lab.run("sweep sweep.toml --out sweep").contains("1 of 1"));
    assert!(lab.adapter("sweep/full/seed-1") != lab.adapter("sweep/dr/seed-1"));
    assert_eq!(fs::read_dir(lab.path("sweep/warmups")).unwrap().count(), 1);
}

#[test]
fn a_wandb_client_that_fails_does_not_stop_training() {
    let lab = lab(&["1 "]);
    let train = "TRAIN --contexts problems.jsonl --steps 2 --set wandb.project=p --set wandb.python";
    for python in ["absent", "/bin/false"] {
        lab.says(0, &format!("{train}={python} --out run"), "the W&B client failed");
        assert_eq!(lab.metric("run", "/step"), [1, 2]);
        fs::remove_dir_all(lab.path("run")).unwrap();
    }
}
