"""stretch against transformers and PEFT, in f32. Every comparison is written so that NaN fails it."""

import json
import random

import peft
import pytest
import torch
from conftest import load, run
from safetensors.torch import load_file

CHATS = [
    [("user", "Hi"), ("assistant", "Hello there.")],
    [("system", "Write the linear program."), ("user", "Chairs earn $3. " * 18), ("assistant", "max: 3x; x <= 4;")],
    [("user", "Café?"), ("assistant", "Oui."), ("user", "And 2 + 2?"), ("assistant", "It is 4 — naïvely.")],
]
MESSAGES = [[{"role": role, "content": content} for role, content in chat] for chat in CHATS]


@pytest.fixture
def chats(tmp_path):
    path = tmp_path / "chats.jsonl"
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in MESSAGES))
    return path


def split(tokenizer, messages):
    prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, return_dict=False)
    reply = tokenizer.apply_chat_template(messages, return_dict=False)[len(prompt) :]
    return prompt, reply[: reply.index(tokenizer.eos_token_id) + 1]


def logprobs(reference, tokenizer, prompt, reply, temperature=1.0):
    logits = reference(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1, : len(tokenizer)]
    return (logits / temperature).log_softmax(-1)[range(len(reply)), reply]


def score_gap(reference, tokenizer, chats, *model):
    lines = run("stretch", "score", *model, "--data", chats, "--device", "cpu").splitlines()
    gaps = []
    for line, messages in zip(map(json.loads, lines), MESSAGES, strict=True):
        prompt, reply = split(tokenizer, messages)
        assert line["ids"] == reply
        gaps.append(logprobs(reference, tokenizer, prompt, reply).detach() - torch.tensor(line["logprobs"]))
    return torch.cat(gaps).abs().max().item()


def test_logprobs(model, chats):
    backbone, adapter, tokenizer = model
    gap = score_gap(load(backbone, adapter), tokenizer, chats, "--backbone", backbone, "--adapter", adapter)
    print(f"largest gap {gap:.1e}")
    assert gap < 1e-4
    assert score_gap(load(backbone), tokenizer, chats, "--backbone", backbone, "--adapter", adapter) > 1e-2


@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_every_grpo_gradient(model, device, tmp_path):
    backbone, adapter, tokenizer = model
    if device == "emulated" and isinstance(backbone, str):
        pytest.skip("the emulator is too slow for a real model")
    reference, draw = load(backbone, adapter), random.Random(0)
    groups, losses = [], []
    for prompt_length, lengths in [(3, [1, 6, 4]), (40, [5, 2]), (7, [9])]:
        prompt, answers = draw.choices(range(len(tokenizer)), k=prompt_length), []
        for length in lengths:
            ids, advantage = draw.choices(range(len(tokenizer)), k=length), draw.gauss(0, 1)
            now = logprobs(reference, tokenizer, prompt, ids, temperature=0.7)
            # Some ratios fall inside the clip range, and some well outside it.
            sampled = now.detach() + torch.tensor(draw.choices([-0.4, -0.1, 0.0, 0.1, 0.4], k=length))
            ratio = (now - sampled).exp()
            losses.append(-torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage))
            answers.append((ids, advantage, sampled.tolist()))
        groups.append((prompt, answers))
    torch.cat(losses).mean().backward()

    (tmp_path / "groups.json").write_text(json.dumps({"temperature": 0.7, "clip": 0.2, "groups": groups}))
    run("examples/gradient", device, backbone, adapter, tmp_path / "groups.json", tmp_path)
    ours = load_file(tmp_path / "adapter_model.safetensors")
    theirs = {name.replace(".default", ""): p.grad for name, p in reference.named_parameters() if p.requires_grad}
    assert ours.keys() == theirs.keys()
    errors = torch.stack([(ours[name] - grad).norm() / grad.norm() for name, grad in theirs.items()])
    print(f"largest relative error of {len(errors)} gradients {errors.max():.1e}")
    assert errors.max() < (1e-3 if isinstance(backbone, str) else 1e-4)


def test_three_sft_steps(model, chats, tmp_path):
    backbone, adapter, tokenizer = model
    reference = load(backbone, adapter)
    trained = [parameter for parameter in reference.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=1e-3, weight_decay=0.0)
    for step in range(3):
        batch = [split(tokenizer, MESSAGES[(2 * step + i) % len(MESSAGES)]) for i in range(2)]
        optimiser.zero_grad()
        (-torch.cat([logprobs(reference, tokenizer, *chat) for chat in batch]).mean()).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()

    out = tmp_path / "out"
    settings = ["--steps", 3, "--batch", 2, "--lr", 1e-3, "--device", "cpu", "--out", out]
    run("stretch", "sft", "--backbone", backbone, "--adapter", adapter, "--data", chats, *settings)
    start, ours = (load_file(folder / "adapter_model.safetensors") for folder in (adapter, out))
    theirs = peft.get_peft_model_state_dict(reference)
    error, moved = (torch.cat([(other[name] - theirs[name]).flatten() for name in start]) for other in (ours, start))
    print(f"error as a share of the distance moved {error.norm() / moved.norm():.1e}")
    assert error.norm() < 1e-3 * moved.norm()


def test_exports_load_elsewhere(model, chats, tmp_path):
    backbone, _, tokenizer = model
    settings = ["warmup.steps=2", "eval.size=0", "stretch.contexts_per_step=1", "sampling.max_new_tokens=32"]
    trained, overrides = tmp_path / "run", [word for setting in settings for word in ("--set", setting)]
    run("stretch-train", "--domain", "or", "--backbone", backbone, "--steps", 1, "--out", trained, *overrides)
    run("stretch", "export", trained, "--out", tmp_path / "lora")
    run("stretch", "export", trained, "--out", tmp_path / "merged", "--merge")
    for reference in (load(backbone, tmp_path / "lora"), load(tmp_path / "merged")):
        gap = score_gap(reference, tokenizer, chats, "--run", trained)
        print(f"largest gap {gap:.1e}")
        assert gap < 1e-4
    assert score_gap(load(backbone), tokenizer, chats, "--run", trained) > 1e-2
