use crate::support::Lab;
use serde_json::json;
use std::fs;

#[test]
fn bad_settings_are_named_before_anything_is_written() {
    let lab = Lab::new();
    lab.write("typo.toml", "[strech]\nn = 3");
    lab.write("broken.toml", "n = = 3");
    lab.write("unlabelled.jsonl", json!({"question": "Sell chairs."}));
    for (arguments, cause) in [
        ("--set stretch.taget=0.4", "did you mean `stretch.target`"),
        ("--set lr=0.1", "did you mean `optim.lr`"),
        ("--config typo.toml", "did you mean `stretch.n`"),
        ("--config broken.toml", "broken.toml is not TOML"),
        ("--config absent.toml", "cannot read absent.toml"),
        ("--set stretch.n", "KEY=VALUE"),
        ("--set stretch.n=1", "stretch.n must be at least 2"),
        ("--set stretch.m=1", "stretch.m must be at least 2"),
        ("--set stretch.m=-3", "stretch.m cannot be -3"),
        ("--set stretch.m=99999999999", "stretch.m must be at most"),
        ("--set stretch.target=0", "between 0 and 1"),
        ("--set stretch.target=1", "between 0 and 1"),
        ("--set stretch.target=nan", "between 0 and 1"),
        ("--set or.format=excel", "`lp` or `python`"),
        ("--set or.kinds=[]", "or.kinds"),
        ("--set sampling.max_new_tokens=512", "512 positions"),
        ("--set memory.limit_gib=0.01", "cannot fit in memory"),
        ("--ablation nothing", "choose from full"),
        ("--domain chess", "expected `or`"),
        ("--device tpu", "unknown device"),
        ("--device cuda:99", "cuda:99"),
        ("--gpus 999", if cfg!(feature = "cuda") { "999 GPUs are asked for" } else { "no CUDA support" }),
        ("--gpus 2 --device cpu", "contradicts"),
        ("--backbone nowhere", "not a folder"),
        ("--backbone llama-3.1-8b", "HF_HUB_OFFLINE"),
        ("--contexts absent.jsonl", "cannot read"),
        ("--contexts problems.jsonl --set or.verifier=solver", "or.verifier=reference"),
        ("--contexts unlabelled.jsonl --ablation static", "need answers"),
    ] {
        lab.says(2, &format!("TRAIN --out run {arguments}"), cause);
        assert!(!lab.path("run").exists(), "{arguments}");
    }
    lab.says(2, "train --resume model", "is not a run");
}

#[test]
fn a_gated_or_missing_model_gets_advice() {
    use std::io::{BufRead, BufReader, Write};
    for status in ["401 Unauthorized", "403 Forbidden", "404 Not Found"] {
        let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", hub.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in hub.incoming().flatten().take(20) {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .for_each(drop);
                write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
            }
        });
        let lab = Lab::new();
        let mut command = lab.command("TRAIN --backbone llama-3.1-8b");
        let output =
            command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", endpoint).env("HF_TOKEN", "none").output().unwrap();
        let message = crate::support::text(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains("HF_TOKEN"), "{status}: {message}");
    }
}

#[test]
fn broken_models_are_named() {
    let lab = Lab::new();
    let (train, weights) = ("TRAIN --steps 1 --out run", "model/model.safetensors");
    fs::write(lab.path(weights), &lab.bytes(weights)[..5000]).unwrap();
    lab.says(2, train, "incomplete");

    lab.write_weights(weights, 6, |name| name != "lm_head");
    lab.says(2, train, "lm_head.weight is missing");

    fs::rename(lab.path(weights), lab.path("model/a.safetensors")).unwrap();
    lab.write(
        "model/model.safetensors.index.json",
        json!({"weight_map": {"model.norm.weight": "a.safetensors", "lm_head.weight": "b.safetensors"}}),
    );
    lab.says(2, train, "has no b.safetensors");

    lab.write_weights("model/b.safetensors", 7, |name| name == "lm_head");
    lab.says(2, train, "has shape [7, 16], not [6, 16]");

    lab.edit_json("model/config.json", "model_type", "mamba");
    lab.says(2, train, "unsupported architecture `mamba`");
    assert!(!lab.path("run").exists());
}

#[test]
fn nothing_is_overwritten() {
    let lab = Lab::new();
    lab.run("TRAIN --contexts problems.jsonl --steps 1 --out run");
    let before = (lab.adapter("run"), lab.bytes("run/config.toml"));
    lab.says(2, "TRAIN --seed 5 --out run", "another run");
    lab.says(2, "TRAIN --out tiny.toml", "is a file");
    lab.says(2, "export run --out model", "not an empty folder");
    lab.says(
        2,
        "sft --run run --data chats.jsonl --steps 1 --batch 1 --lr 0.1 --out run/adapter",
        "not an empty folder",
    );
    assert!(before == (lab.adapter("run"), lab.bytes("run/config.toml")));
}

#[test]
fn adapters_and_chats_that_do_not_fit_are_refused() {
    let lab = Lab::new();
    lab.run("sft --backbone model --data chats.jsonl --steps 1 --batch 1 --lr 0.1 --out lora");
    let score = "score --backbone model --adapter lora --data chats.jsonl";
    lab.edit_json("model/config.json", "num_hidden_layers", 1);
    lab.says(2, score, "belongs to none of them");
    lab.edit_json("lora/adapter_config.json", "r", 8);
    lab.says(2, score, "no LoRA of this model (it was made for");
    lab.edit_json("lora/adapter_config.json", "use_dora", true);
    lab.says(2, score, "use_dora");

    let user = json!({"role": "user", "content": "word ".repeat(600)});
    for (chat, cause) in [
        (json!({"messages": [user]}), "line 1: it has no assistant message"),
        (json!({"messages": [user, {"role": "assistant", "content": "a"}]}), "512 positions"),
        (json!({"text": "hello"}), "messages"),
    ] {
        lab.write("chats.jsonl", chat);
        lab.says(2, "score --backbone model --data chats.jsonl", cause);
    }
}
