//! Checkpoints and adapters that are not what their configs suggest, and models that think.

use crate::{
    commands::logprobs,
    support::{Lab, text},
};
use serde_json::{Value, json};

#[test]
fn a_tied_model_uses_the_head_that_it_has_and_exports_with_it() {
    let lab = Lab::new();
    let untied = logprobs(&lab, "--backbone model");
    lab.edit_json("model/config.json", "tie_word_embeddings", true);
    assert_eq!(logprobs(&lab, "--backbone model"), untied);
    lab.run("TRAIN --stop-after 0 --out run");
    lab.run("export run --merge --out merged");
    assert_eq!(logprobs(&lab, "--backbone merged"), untied);
    for missing in ["lm_head", "model.embed_tokens"] {
        lab.write_weights("model/model.safetensors", 6, |name| name != missing);
        assert_ne!(logprobs(&lab, "--backbone model"), untied);
    }
}

#[test]
fn weights_that_the_config_has_no_place_for_are_named() {
    let lab = Lab::new();
    let score = "score --backbone model --data chats.jsonl";
    assert!(!text(&lab.exits(0, score).stderr).contains("no place"));
    lab.edit_json("model/config.json", "num_hidden_layers", 1);
    lab.says(0, score, r#"no place for 9 of its tensors, such as "model.layers.1.input_layernorm.weight""#);
}

#[test]
fn a_tokenizer_may_have_a_control_token_that_its_model_has_no_row_for() {
    let lab = Lab::new();
    let expected = logprobs(&lab, "--backbone model");
    let mut tokenizer = lab.json("model/tokenizer.json");
    let mut image = tokenizer["added_tokens"][0].clone();
    image["id"] = json!(6);
    image["content"] = json!("<image>");
    tokenizer["added_tokens"].as_array_mut().unwrap().push(image);
    lab.write("model/tokenizer.json", &tokenizer);
    assert_eq!(logprobs(&lab, "--backbone model"), expected);
    lab.write("raw.jsonl", json!({"prompt": "a <image>", "answer": 1}));
    lab.says(2, "grpo --backbone model --data raw.jsonl --reward math --dry-run", "a prompt holds <image>");
    tokenizer["added_tokens"][1]["special"] = json!(false);
    lab.write("model/tokenizer.json", &tokenizer);
    lab.says(2, "score --backbone model --data chats.jsonl", "has 7 tokens, and its model only 6");
}

#[test]
fn a_chats_content_may_be_parts_of_text_but_no_image() {
    let lab = Lab::new();
    let expected = logprobs(&lab, "--backbone model");
    let mut chat = lab.json("chats.jsonl");
    chat["messages"][0]["content"] = json!([{"type": "text", "text": "Go "}, {"type": "text", "text": "on"}]);
    lab.write("chats.jsonl", &chat);
    assert_eq!(logprobs(&lab, "--backbone model"), expected);
    chat["messages"][0]["content"][0] = json!({"type": "image"});
    lab.write("chats.jsonl", &chat);
    lab.says(2, "score --backbone model --data chats.jsonl", "images are not read");
}

#[test]
fn an_adapter_that_is_no_plain_lora_or_cannot_learn_is_refused_by_name() {
    let lab = Lab::new();
    let sft = "sft --backbone model --data chats.jsonl --steps 1 --batch 1 --lr 0.01";
    lab.run(&format!("{sft} --out lora"));
    let (file, score) = ("lora/adapter_config.json", "score --backbone model --adapter lora --data chats.jsonl");
    let plain = lab.json(file);
    for (key, value) in [
        ("init_lora_weights", json!("pissa_niter_4")),
        ("init_lora_weights", json!("olora")),
        ("layer_replication", json!([[0, 2], [1, 2]])),
        ("peft_type", json!("ADALORA")),
    ] {
        lab.edit_json(file, key, value);
        lab.says(2, score, key);
        lab.write(file, &plain);
    }
    lab.edit_json(file, "init_lora_weights", "gaussian");
    lab.edit_json(file, "lora_alpha", 0);
    lab.says(0, score, "lora_alpha is 0");
    lab.says(2, &format!("{sft} --adapter lora --out more"), "cannot learn");
    lab.says(2, "TRAIN --adapter lora --out run", "cannot learn");
}

const DOMAIN: &str = "
def contexts(): return [1, 2]
def scaffolder_prompt(context): return [{'role': 'user', 'content': 'Ask'}]
def validate(context, text): return 'leaked' if 'think' in text else 'q'
def learner_prompt(question): return [{'role': 'user', 'content': question}]
def grade(question, text): return float('right' in text)
";

#[test]
fn thinking_is_trained_on_and_kept_in_the_transcript_but_never_graded() {
    let lab = Lab::with_replies(&["<think>right</think>wrong", "<think>wrong</think>right", "<think>right"]);
    lab.write("task.py", DOMAIN);
    let train = "TRAIN --domain task.py --steps 2 --set sampling.max_new_tokens=1 --set eval.size=0";
    lab.says(0, &format!("{train} --set sampling.thinking=true --out run"), "no such switch");
    lab.run(&format!("{train} --set custom.sees_thinking=true --out seeing"));
    let rewards = |run: &str, reply: &str| {
        let lines = lab.lines(&format!("{run}/transcripts.jsonl"));
        let of_reply = lines.iter().filter(|line| line["role"] == "learner" && line["text"] == reply);
        let mut rewards: Vec<Value> = of_reply.map(|line| line["reward"].clone()).collect();
        rewards.dedup();
        rewards
    };
    assert_eq!(rewards("run", "<think>wrong</think>right"), [1.0]);
    assert_eq!(rewards("run", "<think>right</think>wrong"), [0.0]);
    assert_eq!(rewards("run", "<think>right"), [0.0]);
    assert_eq!(rewards("seeing", "<think>right"), [1.0]);
    assert!(lab.lines("run/transcripts.jsonl").iter().all(|line| line["question"] != "leaked"));
    assert!(lab.metric("run", "/learner/updated").contains(&json!(true)));
}

#[test]
fn an_evaluation_grades_only_what_follows_the_thinking() {
    let lab = Lab::new();
    for (domain, answer) in [("or", "```lp\nmax: 2x; x <= 4;\n```"), ("math", "\\boxed{8}")] {
        let replies =
            [format!("<think>Hm.</think>{answer}"), format!("<think>{answer}</think>No."), format!("<think>{answer}")];
        lab.write("responses.jsonl", replies.map(|reply| json!({"response": reply}).to_string()).join("\n"));
        lab.run(&format!(
            "eval --domain {domain} --data problems.jsonl --responses responses.jsonl --set or.format=lp --out {domain}"
        ));
        let results = lab.lines(&format!("{domain}/results.jsonl"));
        assert_eq!(results.iter().map(|line| &line["correct"]).collect::<Vec<_>>(), [true, false, false]);
    }
}
