"""stretch in f32 against transformers and PEFT. Every comparison is written so that NaN fails it."""

import peft
import pytest
import torch
import transformers
from compare import (
    GROUPS,
    MESSAGES,
    SAMPLER_GAPS,
    SHORT_GROUPS,
    in_text_model,
    logprobs,
    our_gradients,
    our_scores,
    random_groups,
    relative_errors,
    split,
    their_gradients,
    their_scores,
    write_chats,
)
from huggingface_hub import ModelCard
from models import load, run, save_random_adapter, save_random_model
from safetensors.torch import load_file


@pytest.fixture
def chats(tmp_path):
    return write_chats(tmp_path)


def exactness(backbone):
    """Over the real model's 30 layers PyTorch's own f32 rounding nears the tolerances, so there it runs in f64."""
    return torch.float64 if isinstance(backbone, str) else torch.float32


def score_gap(reference, tokenizer, chats, *model):
    return (their_scores(reference, tokenizer) - our_scores(tokenizer, chats, *model, "--device", "cpu")).abs().max()


def test_logprobs(model, chats):
    backbone, adapter, tokenizer = model
    gap = score_gap(
        load(backbone, adapter, exactness(backbone)), tokenizer, chats, "--backbone", backbone, "--adapter", adapter
    )
    print(f"largest gap {gap:.1e}")
    assert gap < 1e-4
    assert score_gap(load(backbone), tokenizer, chats, "--backbone", backbone, "--adapter", adapter) > 1e-2


@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_every_grpo_gradient(model, device, tmp_path):
    backbone, adapter, tokenizer = model
    if device == "emulated" and isinstance(backbone, str):
        pytest.skip("the emulator is too slow for a real model")
    reference = load(backbone, adapter, exactness(backbone))
    # Some ratios fall inside the clip range, and some well outside it.
    sizes = SHORT_GROUPS if isinstance(backbone, str) else GROUPS
    groups = random_groups(reference, tokenizer, [-0.4, -0.1, 0.0, 0.1, 0.4], SAMPLER_GAPS, sizes)
    ours = our_gradients(device, "f32", backbone, adapter, groups, tmp_path)
    errors = relative_errors(ours, their_gradients(reference, tokenizer, groups))
    print(f"largest relative error of {len(errors)} gradients {errors.max():.1e}")
    assert errors.max() < (1e-3 if isinstance(backbone, str) else 1e-4)


@pytest.mark.parametrize("family", ["head-64", "head-128", "window-128", "gemma3-256", "qwen3.5-256"])
def test_the_fast_kernels_in_bf16_are_as_near_as_pytorch_in_bf16(family, tmp_path):
    backbone, adapter = tmp_path / "model", tmp_path / "adapter"
    tokenizer = save_random_model(family, backbone, adapter)
    exact = load(backbone, adapter)
    groups = random_groups(exact, tokenizer, [0.0])
    gradients = their_gradients(exact, tokenizer, groups)
    ours = relative_errors(our_gradients("emulated", "bf16", backbone, adapter, groups, tmp_path), gradients).max()
    rounded = their_gradients(load(backbone, adapter, torch.bfloat16), tokenizer, groups)
    theirs = relative_errors(rounded, gradients).max()
    print(f"largest relative error {ours:.1e}, and PyTorch's {theirs:.1e}")
    assert ours <= 2 * theirs < 0.5


@pytest.mark.parametrize(("per_sequence", "kl"), [(True, 0.0), (False, 0.5), (True, 0.5)])
def test_the_sequence_loss_and_the_kl_term(model, per_sequence, kl, tmp_path):
    backbone, adapter, tokenizer = model
    if isinstance(backbone, str):
        pytest.skip("the loss does not depend on the model's size")
    reference = load(backbone, adapter)
    groups = random_groups(reference, tokenizer, [-0.15, -0.05, 0.05, 0.15], SAMPLER_GAPS)
    ours = our_gradients("cpu", "f32", backbone, adapter, groups, tmp_path, per_sequence, kl)
    errors = relative_errors(ours, their_gradients(reference, tokenizer, groups, per_sequence, kl))
    print(f"largest relative error {errors.max():.1e}")
    assert errors.max() < 1e-4


def test_three_sft_steps(model, chats, tmp_path):
    backbone, adapter, tokenizer = model
    reference = load(backbone, adapter, exactness(backbone))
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
    start, ours = (in_text_model(load_file(folder / "adapter_model.safetensors")) for folder in (adapter, out))
    theirs = in_text_model(peft.get_peft_model_state_dict(reference))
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
    card = ModelCard.load(tmp_path / "lora" / "README.md")
    assert card.data.base_model == (backbone if isinstance(backbone, str) else None), (
        "a folder is nobody else's to find"
    )
    assert all(part in card.text for part in ("Write the linear program.", "To write a problem", "[stretch]"))
    for reference in (
        load(backbone, tmp_path / "lora", exactness(backbone)),
        load(tmp_path / "merged", None, exactness(backbone)),
    ):
        gap = score_gap(reference, tokenizer, chats, "--run", trained)
        print(f"largest gap {gap:.1e}")
        assert gap < 1e-4
    assert score_gap(load(backbone), tokenizer, chats, "--run", trained) > 1e-2


@pytest.mark.parametrize("options", [{"target_modules": ["o_proj", "down_proj"]}, {"use_rslora": True}])
def test_a_peft_adapter_starts_a_run(model, chats, tmp_path, options):
    backbone, _, tokenizer = model
    if isinstance(backbone, str):
        pytest.skip("the random models cover the mapping")
    adapter, trained = tmp_path / "adapter", tmp_path / "run"
    save_random_adapter(backbone, adapter, 0.1, **options)
    start = ["--adapter", adapter, "--stop-after", 0, "--set", "eval.size=0", "--out", trained]
    run("stretch-train", "--domain", "or", "--backbone", backbone, *start)
    assert score_gap(load(backbone, adapter), tokenizer, chats, "--run", trained) < 1e-4
    assert score_gap(load(backbone), tokenizer, chats, "--run", trained) > 1e-2


def test_a_base_model_exports_with_the_template_that_it_was_trained_in(chats, tmp_path):
    backbone, trained, merged = tmp_path / "base", tmp_path / "run", tmp_path / "merged"
    save_random_model("llama", backbone, tmp_path / "adapter")
    (backbone / "chat_template.jinja").unlink()
    settings = ["--set", "warmup.steps=2", "--set", "eval.size=0", "--stop-after", 0]
    run("stretch-train", "--domain", "or", "--backbone", backbone, "--out", trained, *settings)
    run("stretch", "export", trained, "--out", merged, "--merge")
    assert score_gap(load(merged), transformers.AutoTokenizer.from_pretrained(merged), chats, "--run", trained) < 1e-4
