//! Tools in self-play, and episodes that do not wait for each other.

use crate::support::{Lab, PAPERS_REWARD, mean, text};
use serde_json::{Value, json};

const CALL: &str = r#"<tool_call>{"name": "look", "arguments": {}}</tool_call>"#;

/// Only an attempt that has called the tool is paid.
const LOOKING: &str = r#"
import random
def look() -> str:
    "Shows a number."
    return f"seen {random.randrange(10**9)}"
def learner_tools(): return [look]
def contexts(): return [1, 2, 3]
def scaffolder_prompt(context): return [{"role": "user", "content": "word " * context}]
def validate(context, text): return context + len(text) % 3
def learner_prompt(question): return [{"role": "user", "content": "word " * question}]
def respond(question, messages): return any(message["role"] == "tool" for message in messages)
def heldout(): return list(range(1, 25))
"#;
const TRAIN: &str = "TRAIN --domain mine.py --set sampling.max_new_tokens=1 --set custom.max_turns=3 \
    --set sampling.max_prompt_tokens=400 --set eval.size=24 --set eval.temperature=1 --set optim.lr=0.02 \
    --set precision=bf16";

fn lab(domain_file: &str) -> Lab {
    let lab = Lab::with_replies(&[CALL, "Done.", "Hmm."]);
    lab.write("mine.py", domain_file);
    lab
}

#[test]
fn a_learner_in_self_play_learns_to_call_its_tool_and_the_run_repeats() {
    let lab = lab(LOOKING);
    lab.run(&format!("{TRAIN} {PAPERS_REWARD} --steps 12 --out run"));
    let solved = lab.metric("run", "/learner/solved");
    assert!(mean(&solved[9..]) > mean(&solved[..3]) + 0.1, "{solved:?}");
    assert!(text(&lab.bytes("run/transcripts.jsonl")).contains("Tool: seen"));

    lab.run(&format!("{TRAIN} {PAPERS_REWARD} --steps 12 --stop-after 4 --out half"));
    lab.run("train --resume half");
    lab.assert_same_run("run", "half");

    let again: Value = serde_json::from_str(&lab.run("eval --domain mine.py --run run --out scores")).unwrap();
    assert_eq!(again["accuracy"], lab.json("run/summary.json")["heldout"]["final"]["accuracy"]);
    assert_eq!(again["sampling"]["precision"], "bf16");
    lab.run("export run --out lora");
    assert!(text(&lab.bytes("lora/README.md")).contains("Shows a number."));
}

#[test]
fn grade_gets_the_message_after_the_calls_and_a_demonstration_is_shown_the_real_result() {
    let graded = "del respond\ndef grade(question, text): return {'reward': 1, 'reason': text}\n";
    let shown = format!("def demonstration(context, seed): return ['Hmm.', '{CALL}', 'Done.']\n");
    let counted = "def look() -> str:\n    open('looked', 'a').write('.')\n    return 'seen'\n";
    let lab = lab(&[LOOKING, graded, &shown, counted].concat());
    lab.run(&format!(
        "{TRAIN} --steps 1 --stop-after 0 --set eval.size=0 --set warmup.steps=1 --set warmup.problems=2 --out run"
    ));
    assert_eq!(lab.bytes("looked"), b"..");

    lab.run("train --resume run");
    let lines = lab.lines("run/transcripts.jsonl");
    let with_calls: Vec<_> = lines.iter().filter(|line| line["text"].as_str().unwrap().contains("Tool: ")).collect();
    assert!(!with_calls.is_empty());
    for line in with_calls {
        let last = line["text"].as_str().unwrap().rsplit("Learner: ").next().unwrap();
        assert_eq!(line["reason"], last);
    }
}

#[test]
fn tools_that_cannot_work_are_refused() {
    for (more, cause) in [
        ("learner_tools = [look]", "must be a function that returns a list"),
        ("def learner_tools(): return [dict]", "one or more functions"),
        ("def learner_tools(): return [look, look]", "the same name"),
        ("def look(where): return 1", "needs a type annotation for `where`"),
    ] {
        lab(&[LOOKING, more].concat()).says(2, &format!("{TRAIN} --out run"), cause);
    }
    let of_endpoint = "eval --domain mine.py --endpoint http://127.0.0.1:9 --model m --out scores";
    lab(LOOKING).says(2, of_endpoint, "tools need a local model");
}

/// The first call of all ends only once some other episode has been sampled again, and has called a second time.
const PATIENT: &str = r#"
import asyncio
started, has_gone_on = [], []
class Room:
    calls = 0
    async def look(self) -> str:
        self.calls += 1
        started.append(self)
        if self.calls == 2 and self is not started[0]:
            has_gone_on.append(self)
        while self is started[0] and not has_gone_on:
            await asyncio.sleep(0.01)
        return "seen"
def calls(environments, **_): return [room.calls for room in environments]
"#;

fn with_slow_tool(source: &str, more: &str) -> (Lab, String) {
    let lab = lab(source);
    lab.write("rows.jsonl", format!("{}\n", json!({"prompt": [{"role": "user", "content": "Go"}]})).repeat(4));
    let functions = "--data rows.jsonl --reward mine.py:calls --tools mine.py:Room";
    let sizes = "--steps 1 --set stretch.m=32 --set sampling.max_new_tokens=1 --set custom.max_turns=3";
    (lab, format!("grpo --backbone model --device cpu {functions} {sizes} {more} --out run"))
}

#[test]
fn a_slow_tool_holds_up_only_its_own_episode() {
    let (lab, train) = with_slow_tool(PATIENT, "");
    lab.run(&train);
    assert_eq!(lab.metric("run", "/learner/unscored"), [0]);
    assert_eq!(lab.metric("run", "/sampling/passes"), [1]);
}

#[test]
fn a_tool_that_never_ends_gives_an_error_and_its_episode_is_scored() {
    let (lab, train) = with_slow_tool(&PATIENT.replace("and not has_gone_on", ""), "--set custom.timeout_seconds=1");
    lab.run(&train);
    assert!(crate::support::text(&lab.bytes("run/transcripts.jsonl")).contains("Tool look timed out"));
    assert_eq!(lab.metric("run", "/learner/unscored"), [0]);
}

/// Every draw follows a wait whose length differs from run to run, and the program runs on a thread.
const RESTLESS: &str = r#"
import asyncio, os, random, stretch
async def pause(): await asyncio.sleep(os.urandom(1)[0] / 20_000)
class Room:
    async def reset(self, **_):
        await pause()
        self.secret = random.randrange(10**9)
        return f" {self.secret}"
    async def look(self) -> str:
        await pause()
        ran = await asyncio.to_thread(stretch.run_python, f"print({self.secret})")
        return f"{ran.output.strip()} {random.randrange(10**9)}"
def calls(completions, **_): return [len(chat) for chat in completions]
"#;

#[test]
fn async_tools_draw_the_same_numbers_whichever_ends_first() {
    let (lab, train) = with_slow_tool(RESTLESS, "--set stretch.m=8");
    lab.run(&train);
    lab.run(&train.replace("--out run", "--out again"));
    lab.assert_same_run("run", "again");
    let lines = lab.lines("run/transcripts.jsonl");
    let mut secret = "";
    let mut results = 0;
    for line in &lines {
        secret = line["question"].as_str().map_or(secret, |question| question.strip_prefix("Go ").unwrap());
        for result in line["text"].as_str().unwrap().lines().filter_map(|line| line.strip_prefix("Tool: ")) {
            assert!(result.starts_with(secret), "{result} for {secret}");
            results += 1;
        }
    }
    assert!(results > 0);
}
