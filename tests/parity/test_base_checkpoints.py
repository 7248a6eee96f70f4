"""Qwen's base checkpoints: tokenizer.json lacks the thinking tags, and no file names the template's end of a turn."""

import json
import re

import pytest
import torch
import transformers
from compare import logprobs
from models import edit_json, load, run, save_random_model
from scripted import save_scripted_model

TAGS = ["<think>", "</think>"]


@pytest.mark.parametrize("special", [False, True])
def test_tokens_that_only_the_tokenizers_config_has_are_read_and_drawn_as_in_transformers(special, tmp_path):
    known = len(save_random_model("qwen2", tmp_path, tmp_path / "adapter"))
    added = json.loads((tmp_path / "tokenizer.json").read_text())["added_tokens"]
    # Only in the config does <start> take the space after it.
    declared = {token.pop("id"): {**token, "rstrip": token["content"] == "<start>"} for token in added}
    declared |= {known + place: {"content": tag, "special": special} for place, tag in enumerate(TAGS)}
    # Qwen's class of tokenizer would add an unknown token of its own. The published configs switch that off too.
    edit_json(tmp_path / "tokenizer_config.json", added_tokens_decoder=declared, unk_token=None)
    template = tmp_path / "chat_template.jinja"
    template.write_text(template.read_text().replace("<start>", "<start> "))
    chat = [{"role": "user", "content": "Use <think>."}, {"role": "assistant", "content": "<think>Hm.</think>Done."}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": chat}))

    ours = json.loads(
        run("stretch", "score", "--backbone", tmp_path, "--data", tmp_path / "chat.jsonl", "--device", "cpu")
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_dict=False)
    reply = tokenizer.encode(chat[1]["content"] + "<end>", add_special_tokens=False)
    assert ours["ids"] == reply and {known, known + 1} <= set(reply)
    assert (logprobs(load(tmp_path), tokenizer, prompt, reply) - torch.tensor(ours["logprobs"])).abs().max() < 1e-4


@pytest.mark.parametrize("export_flags", [[], ["--merge"]])
def test_a_reply_stops_where_the_template_ends_a_turn_in_an_export_too(export_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    backbone = tmp_path / "model"
    tokenizer = save_scripted_model({"?": "Yes."}, backbone, ends=("<|endoftext|>", "<end>"))
    (backbone / "generation_config.json").unlink()
    edit_json(backbone / "config.json", eos_token_id=tokenizer.eos_token_id, pad_token_id=3)
    assert run("stretch", "generate", "--backbone", backbone, "--prompt", "Done?", "--max-new-tokens", 5) == "Yes.\n"

    start = ["--stop-after", 0, "--set", "eval.size=0", "--set", "warmup.steps=0", "--out", "run"]
    run("stretch-train", "--domain", "or", "--backbone", backbone, *start)
    run("stretch", "export", "run", "--out", "THIS_FOLDER", *export_flags)
    from_card = {}
    exec(re.search("```python\n(.*?)```", (tmp_path / "THIS_FOLDER/README.md").read_text(), re.DOTALL)[1], from_card)
    assert from_card["model"].generation_config.pad_token_id == 3
    question = [{"role": "user", "content": "Done?"}]
    prompt = from_card["tokenizer"].apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    drawn = from_card["model"].generate(**prompt, max_new_tokens=5)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(drawn) == "Yes.<end>"
