"""The same episodes in TRL's trainer and in ours: rewards, tools and environments must be given the same."""

import json

import datasets
import pytest
import trl
import witnesses
from models import load, run
from scripted import save_scripted_model
from trl.chat_template_utils import qwen3_template

STEPS, GENERATIONS, ROUNDS = 2, 2, 3


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def chat(text):
    return [{"role": "user", "content": text}]


# By the last character of the prompt, or of the last tool's result.
REPLIES = {
    ".": "Very well.",
    ">": "Hm.</think> Four.",
    "A": "Let me see." + call("echo", number=2**89 - 1, ratio=2.0, label="7"),
    "?": call("towns"),
    "]": "That is all.",
    "B": call("broken") + call("missing") + call("echo", wrong=1),
    "}": "It failed.",
    "C": call("echo", number="7", ratio="0.5", is_sure="True") + call("nothing") + call("with_own_loop") + call("slow"),
    ")": call("slow"),
    "D": call("insert", coin=2) + call("get_reward") + call("total") + call("insert", coin=5),
}
TOOLS = ["echo", "towns", "nothing", "broken", "with_own_loop", "slow"]
SCENES = {
    "texts": {"rows": [{"prompt": "Go on.", "answer": "a"}, {"prompt": "2 + 2? <think>", "answer": "4"}]},
    "chats-with-sparse-columns": {
        "rows": [
            {"prompt": chat("Go on."), "count": 2**62 + 1, "tags": ["a", "b"]},
            {"prompt": [{"role": "system", "content": "Be brief."}, *chat("Stop.")], "share": 0.1},
        ]
    },
    "tools": {"rows": [{"prompt": chat(f"Do {cue}")} for cue in "ABC."], "tools": TOOLS},
    "environment": {
        "rows": [{"prompt": chat("Pay."), "task": task} for task in (" Do D", " Do A", None)],
        "tools": TOOLS,
        "environment": "make_till",
    },
}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    backbone = tmp_path_factory.mktemp("scripted")
    return backbone, save_scripted_model(REPLIES, backbone)


def play_in_trl(scripted, folder, rows, tools=(), environment=None):
    """Returns each step's mean reward."""
    backbone, tokenizer = scripted
    fields = {name: field for name, field in qwen3_template["fields"].items() if name != "reasoning_content"}
    fields["content"] = fields["content"] | {"close_pattern": "<end>"}
    anchor = {"defaults": {"role": "assistant"}, "start_anchor_pattern": "<start>assistant."}
    tokenizer.response_template = anchor | {"fields": fields}
    settings = trl.GRPOConfig(
        folder / "trl",
        max_steps=STEPS,
        num_generations=GENERATIONS,
        per_device_train_batch_size=GENERATIONS * len(rows),
        max_completion_length=1000,
        max_tool_calling_iterations=ROUNDS,
        activation_checkpointing=False,
        bf16=False,
        use_cpu=True,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = trl.GRPOTrainer(
        load(backbone),
        [witnesses.witness, witnesses.length],
        settings,
        datasets.Dataset.from_json(str(folder / "rows.jsonl"), cache_dir=str(folder / "cache")),
        processing_class=tokenizer,
        tools=[getattr(witnesses, name) for name in tools],
        environment_factory=environment and getattr(witnesses, environment),
    )
    trainer.train()
    return [entry["reward"] for entry in trainer.state.log_history[:STEPS]]


def play_in_stretch(scripted, folder, rows, tools=(), environment=None):
    """Returns each step's mean reward."""
    file = witnesses.__file__
    flags = ["--data", folder / "rows.jsonl", "--reward", f"{file}:witness,length", "--steps", STEPS]
    flags += ["--tools", f"{file}:{','.join(tools)}"] if tools else []
    flags += ["--environment", f"{file}:{environment}"] if environment else []
    settings = [f"stretch.m={GENERATIONS}", f"stretch.contexts_per_step={len(rows)}", f"custom.max_turns={ROUNDS + 1}"]
    settings += ["sampling.max_new_tokens=4", "sampling.max_prompt_tokens=4000"]
    run(
        "stretch", "grpo", "--backbone", scripted[0], "--out", folder / "run", *flags, *(f"--set={s}" for s in settings)
    )
    return [json.loads(line)["learner"]["reward"] for line in (folder / "run/metrics.jsonl").read_text().splitlines()]


def witnessed(log):
    """Each step's state and groups. The trainers shuffle the groups differently, and ours has a trial before them."""
    steps = []
    for line in log.read_text().splitlines()[-STEPS:]:
        *state, episodes = json.loads(line)
        # As text, since 2 would equal 2.0.
        texts = [json.dumps(episode, sort_keys=True) for episode in episodes]
        steps.append((state, sorted(texts[at : at + GENERATIONS] for at in range(0, len(texts), GENERATIONS))))
    return steps


@pytest.mark.parametrize("name", SCENES)
def test_a_users_functions_are_given_what_trl_gives_them(name, scripted, tmp_path, monkeypatch):
    scene = SCENES[name]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in scene["rows"]))
    monkeypatch.setenv("WITNESS_LOG", str(tmp_path / "theirs"))
    their_rewards = play_in_trl(scripted, tmp_path, **scene)
    monkeypatch.setenv("WITNESS_LOG", str(tmp_path / "ours"))
    our_rewards = play_in_stretch(scripted, tmp_path, **scene)

    assert witnessed(tmp_path / "ours") == witnessed(tmp_path / "theirs")
    assert our_rewards == pytest.approx(their_rewards)
