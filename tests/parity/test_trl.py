"""GRPO's options against TRL's own advantages, loss and gradient, on the same completions."""

import json
import shutil
import zlib

import datasets
import pytest
import torch
import trl
from compare import CLIP, SAMPLER_GAPS, TEMPERATURE, our_gradients, random_groups, relative_errors
from models import load, run, save_random_model
from safetensors.torch import load_file

GENERATIONS, NEW_TOKENS = 4, 12
# The third group is flat.
ROWS = [
    {"prompt": [{"role": "user", "content": "Go" * size}], "scale": scale} for size, scale in [(1, 1), (2, 9), (3, 0)]
]
REWARDS = """
import json
def spread(completion_ids, scale, **_):
    return [factor * (sum(ids) % 7) - 2.0 for ids, factor in zip(completion_ids, scale)]
def logged(completion_ids, scale, **_):
    json.dump(list(zip(scale, completion_ids)), open(__file__ + ".json", "w"))
    return [None if len(ids) % 2 else 0.5 * factor for ids, factor in zip(completion_ids, scale)]
"""
OPTIONS = {
    "defaults": ([], {}),
    "dr-grpo": (["advantages=centred", "loss=constant"], {"scale_rewards": "none", "loss_type": "dr_grpo"}),
    "cut-off": (["mask_cut_off=true"], {"mask_truncated_completions": True}),
    "kl-from-the-start": (["kl=0.5"], {"beta": 0.5, "use_bias_correction_kl": False}),
    "all": (
        ["advantages=centred", "loss=constant", "mask_cut_off=true", "kl=0.5"],
        {"scale_rewards": "none", "loss_type": "dr_grpo", "mask_truncated_completions": True}
        | {"beta": 0.5, "use_bias_correction_kl": False},
    ),
}


@pytest.fixture
def tiny(tmp_path):
    """Its end token is likely enough for some answers to end, and some to be cut off."""
    backbone, adapter = tmp_path / "model", tmp_path / "adapter"
    tokenizer = save_random_model("mistral", backbone, adapter)
    model = load(backbone)
    model.model.embed_tokens.weight.data[:, 0] = 20.0
    model.lm_head.weight.data[tokenizer.eos_token_id] = 0.0
    model.lm_head.weight.data[tokenizer.eos_token_id, 0] = 0.5
    for shard in backbone.glob("model*"):
        shard.unlink()
    model.save_pretrained(backbone)
    return backbone, adapter, tokenizer


def trainer_for(tiny, folder, rewards, **options):
    backbone, adapter, tokenizer = tiny
    settings = trl.GRPOConfig(
        folder / "trl",
        num_generations=GENERATIONS,
        per_device_train_batch_size=GENERATIONS * len(ROWS),
        max_completion_length=NEW_TOKENS,
        temperature=TEMPERATURE,
        activation_checkpointing=False,
        bf16=False,
        use_cpu=True,
        report_to="none",
        **options,
    )
    rows = datasets.Dataset.from_list(ROWS)
    trainer = trl.GRPOTrainer(load(backbone, adapter), rewards, settings, rows, processing_class=tokenizer)
    trainer.current_gradient_accumulation_steps = 1
    trainer.model.train()
    return trainer


def gradients(model):
    named = model.named_parameters()
    return {name.replace(".default", ""): p.grad for name, p in named if p.grad is not None and ".default" in name}


def learners_first_moment(checkpoint):
    line, _, data = checkpoint.read_bytes().partition(b"\n")
    return torch.frombuffer(bytearray(data[:-4]), dtype=torch.float32).view(-1, json.loads(line)["parameters"])[3]


def as_adapter(values, trained, folder):
    """Exports `values` in the place of a checkpoint's weights, which gives each matrix its name."""
    copy = shutil.copytree(trained, folder / "copy")
    checkpoint = copy / "checkpoints/step-000001.ckpt"
    body = checkpoint.read_bytes().partition(b"\n")[0] + b"\n" + values.numpy().tobytes()
    checkpoint.write_bytes(body + zlib.crc32(body).to_bytes(4, "little"))
    run("stretch", "export", copy, "--step", 1, "--out", folder / "named")
    return load_file(folder / "named/adapter_model.safetensors")


@pytest.mark.parametrize("name", OPTIONS)
def test_a_runs_second_step_has_trls_loss_and_gradient(name, tiny, tmp_path):
    backbone, adapter, tokenizer = tiny
    ours, theirs = OPTIONS[name]
    trained, file = tmp_path / "run", tmp_path / "rewards.py"
    file.write_text(REWARDS)
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    settings = [f"optim.{setting}" for setting in [*ours, "lr=0.003", "max_gradient_norm=1e6"]]
    settings += [f"stretch.m={GENERATIONS}", "stretch.contexts_per_step=3", "checkpoint.every=1", "precision=f32"]
    settings += [f"sampling.max_new_tokens={NEW_TOKENS}", f"sampling.temperature={TEMPERATURE}", "grpo.weights=[1,3]"]
    flags = ["--data", tmp_path / "rows.json", "--reward", f"{file}:spread,logged", "--steps", 2, "--out", trained]
    run("stretch", "grpo", "--backbone", backbone, "--adapter", adapter, *flags, *(f"--set={s}" for s in settings))
    first, second = (learners_first_moment(trained / f"checkpoints/step-00000{step}.ckpt") for step in (1, 2))
    our_gradient = as_adapter((second - 0.9 * first) / 0.1, trained, tmp_path)
    our_loss = json.loads((trained / "metrics.jsonl").read_text().splitlines()[1])["learner"]["loss"]

    scales, completions = zip(*json.loads((tmp_path / "rewards.py.json").read_text()), strict=True)
    assert {ids[-1] == tokenizer.eos_token_id for ids in completions} == {True, False}
    functions = {"__file__": str(tmp_path / "unused")}
    exec(REWARDS, functions)
    trainer = trainer_for(tiny, tmp_path, [functions["spread"], functions["logged"]], reward_weights=[1, 3], **theirs)
    run("stretch", "export", trained, "--step", 1, "--out", tmp_path / "first")
    for key, weight in load_file(tmp_path / "first/adapter_model.safetensors").items():
        trainer.model.get_parameter(key.replace(".weight", ".default.weight")).data.copy_(weight)
    trainer._generate_single_turn = lambda *_, **__: (list(completions), None, None)
    rows = [next(row for row in ROWS if row["scale"] == scale) for scale in scales]
    loss = trainer._compute_loss(trainer.model, trainer._generate_and_score_completions(rows))
    loss.backward()

    errors = relative_errors(our_gradient, gradients(trainer.model))
    print(f"loss {our_loss:.6f} against {loss.item():.6f}, largest relative error of a gradient {errors.max():.1e}")
    # TRL adds 1e-4 to a group's standard deviation, which is about 2 here.
    assert abs(our_loss - loss.item()) < 2e-4 * max(1.0, abs(loss.item()))
    assert errors.max() < 2e-4


def test_a_higher_upper_clip_beside_the_samplers_truncated_weight(tiny, tmp_path):
    backbone, adapter, tokenizer = tiny
    truncation = {"vllm_importance_sampling_mode": "token_truncate", "vllm_importance_sampling_clip_max": 2.0}
    trainer = trainer_for(tiny, tmp_path, lambda **_: [], epsilon=CLIP, epsilon_high=0.28, **truncation)
    # TRL weights tokens only where vLLM samples. Its loss needs no more of that than the flags.
    trainer.use_vllm = trainer.vllm_importance_sampling_correction = True
    # A ratio of exp(0.22) lies between the two limits.
    groups = random_groups(load(backbone, adapter), tokenizer, [-0.4, -0.1, 0.22, 0.4], SAMPLER_GAPS)
    tokens = sum(len(ids) for _, answers in groups for ids, *_ in answers)
    for prompt, answers in groups:
        for ids, advantage, before, sampled in answers:
            batch = {"prompt_ids": [prompt], "completion_ids": [ids], "old_per_token_logps": [before]}
            batch |= {"sampling_per_token_logps": [sampled]}
            batch |= {"prompt_mask": [[1] * len(prompt)], "completion_mask": [[1] * len(ids)]}
            batch |= {"advantages": [advantage], "num_items_in_batch": tokens}
            trainer._compute_loss(trainer.model, {key: torch.tensor(value) for key, value in batch.items()}).backward()

    def error(clip):
        ours = our_gradients("cpu", "f32", backbone, adapter, groups, tmp_path, clip=clip)
        return relative_errors(ours, gradients(trainer.model)).max()

    print(f"largest relative error {error((CLIP, 0.28)):.1e}")
    assert error((CLIP, 0.28)) < 1e-4
    assert error((CLIP, CLIP)) > 1e-2
