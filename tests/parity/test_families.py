"""What the newer families bring besides their layers: vision towers, LongRoPE, templates and tool calls."""

import json
import warnings
from pathlib import Path

import peft
import pytest
import torch
import transformers
import trl
from compare import MESSAGES, logprobs, next_logits, our_scores, their_scores, write_chats
from models import SHORT_CONTEXT, load, run, save_random_model
from scripted import save_scripted_model

PUBLISHED_TEMPLATES = Path(trl.__file__).parent / "chat_templates"
CLASSES = [transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText]


@pytest.mark.parametrize("family", ["gemma3", "qwen3.5"])
def test_exports_load_with_and_without_the_vision_tower(family, tmp_path):
    backbone, adapter, trained = tmp_path / "model", tmp_path / "adapter", tmp_path / "run"
    tokenizer = save_random_model(family, backbone, tmp_path / "unused")
    (backbone / "preprocessor_config.json").write_text("{}")
    # As TRL would make one, with the tower's modules too.
    whole = peft.get_peft_model(load(backbone, models=CLASSES[1]), peft.LoraConfig(target_modules="all-linear"))
    for name, parameter in whole.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, 0.0, 0.1)
    whole.save_pretrained(adapter)
    start = ["--adapter", adapter, "--stop-after", 0, "--set", "eval.size=0", "--out", trained]
    run("stretch-train", "--domain", "or", "--backbone", backbone, *start)
    run("stretch", "export", trained, "--out", tmp_path / "lora")
    run("stretch", "export", trained, "--out", tmp_path / "merged", "--merge")

    ours = our_scores(tokenizer, write_chats(tmp_path), "--run", trained)
    assert (their_scores(whole, tokenizer) - ours).abs().max() < 1e-4
    for models in CLASSES:
        with warnings.catch_warnings():
            # PEFT only warns of an adapter whose names it does not find.
            warnings.filterwarnings("error", message=".*missing adapter keys.*")
            exports = [load(backbone, tmp_path / "lora", models=models), load(tmp_path / "merged", models=models)]
        assert all((their_scores(export, tokenizer) - ours).abs().max() < 1e-4 for export in exports)
    merged = load(tmp_path / "merged", models=CLASSES[1]).state_dict()
    tower = {name: weight for name, weight in load(backbone, models=CLASSES[1]).state_dict().items() if ".vis" in name}
    assert tower and all(merged[name].equal(weight) for name, weight in tower.items())
    assert (tmp_path / "merged" / "preprocessor_config.json").exists()


def test_the_reference_changes_longropes_angles_where_generate_does(tmp_path):
    tokenizer = save_random_model("phi3", tmp_path / "model", tmp_path / "adapter")
    reference = load(tmp_path / "model")
    question = [{"role": "user", "content": "Count on. " * 6}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=False)
    drawn = reference.generate(
        torch.tensor([prompt]), max_new_tokens=30, output_logits=True, return_dict_in_generate=True
    )
    ids = drawn.sequences[0].tolist()
    assert len(prompt) < SHORT_CONTEXT < len(ids) - 5
    assert (torch.cat(drawn.logits) - next_logits(reference, ids[:-1])[len(prompt) - 1 :]).abs().max() < 1e-4


ADD = '''
def add(a: int, label: str) -> str:
    """Adds one.

    Args:
        a: A number.
        label: Its name.
    """
    return f"{label!r} is {a + 1}"

def seen(completions, log_extra, **_):
    log_extra("results", [[turn["content"] for turn in turns if turn["role"] == "tool"] for turns in completions])
    return [0] * len(completions)
'''
IN_JSON = json.dumps({"name": "add", "arguments": {"a": 6, "label": "12"}})
IN_XML = "<function=add>\n<parameter=a>\n6\n</parameter>\n<parameter=label>\n12\n</parameter>\n</function>"
QWEN_CALL = f"<tool_call>\n{IN_XML}\n</tool_call>"
OLMO_ENDS = ["<|endoftext|>", "<|im_end|>"]
OLMO_CALL = '<function_calls>add(a=6, label="12")</function_calls>'
# By template: the tokens that end a turn, of which the first is the tokenizer's own; a call; and what shows the tools.
TEMPLATES = {
    "qwen3_5_think": (["<|im_end|>"], QWEN_CALL, "<tools>"),
    "qwen3_5_nothink": (["<|im_end|>"], QWEN_CALL, "<tools>"),
    "olmo3_instruct": (OLMO_ENDS, OLMO_CALL, "<functions>["),
    "olmo3_think": (OLMO_ENDS, OLMO_CALL, "<functions>["),
    "phi4_mini": (["<|endoftext|>", "<|end|>"], f"<|tool_call|>[{IN_JSON}]<|/tool_call|>", '<|tool|>[{"name": "add"'),
    "gemma3": (["<eos>", "<end_of_turn>"], f"<tool_call>{IN_JSON}</tool_call>", "You may call these tools"),
    "mistral": (["</s>"], f"<tool_call>{IN_JSON}</tool_call>", "You may call these tools"),
}


def save_caller(name, folder):
    """A model with a published template, which calls a tool twice in every reply."""
    ends, call, _ = TEMPLATES[name]
    template = (PUBLISHED_TEMPLATES / f"{name}.jinja").read_text()
    cue = {"phi4_mini": ">", "olmo3_think": ">", "mistral": "]"}.get(name, "\u010a")
    thinking = "Hm.</think>" if name == "olmo3_think" else ""
    tokenizer = save_scripted_model({cue: thinking + call + call}, folder, ends)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


# OLMo 3 Think writes a finished chat without the <think> that ends its prompt.
@pytest.mark.parametrize("name", [name for name in TEMPLATES if name != "olmo3_think"])
def test_a_published_template_gives_the_tokens_of_transformers(name, tmp_path):
    tokenizer = save_caller(name, tmp_path)
    lines = run(
        "stretch", "score", "--backbone", tmp_path, "--data", write_chats(tmp_path), "--device", "cpu"
    ).splitlines()
    for line, messages in zip(map(json.loads, lines), MESSAGES, strict=True):
        prompt = tokenizer.apply_chat_template(
            messages[:-1], add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        whole = tokenizer.apply_chat_template(messages, tokenize=False, enable_thinking=False)
        reply = tokenizer.decode(line["ids"])
        assert whole.startswith(prompt + reply) and reply.endswith(tuple(TEMPLATES[name][0]))


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_familys_calls_are_run_and_their_results_read(name, tmp_path):
    backbone, trained, exported = tmp_path / "model", tmp_path / "run", tmp_path / "lora"
    save_caller(name, backbone)
    question = [{"role": "user", "content": "Go on."}]
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": question}))
    (tmp_path / "mine.py").write_text(ADD)
    task = [
        "--data",
        tmp_path / "rows.jsonl",
        "--reward",
        f"{tmp_path}/mine.py:seen",
        "--tools",
        f"{tmp_path}/mine.py:add",
    ]
    run("stretch", "grpo", "--backbone", backbone, "--out", trained, *task, "--steps", 1, "--set", "custom.max_turns=2")
    run("stretch", "export", trained, "--out", exported)
    transcripts = "".join(path.read_text() for path in trained.rglob("*.jsonl"))
    assert """results: [\\"'12' is 7\\", \\"'12' is 7\\"]""" in transcripts

    functions = {}
    exec(ADD, functions)
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    options = {"tools": [functions["add"]], "add_generation_prompt": True}
    ids = tokenizer.apply_chat_template(question, **options)["input_ids"]
    assert TEMPLATES[name][2] in tokenizer.decode(ids)
    assert len(ids) == json.loads((trained / "metrics.jsonl").read_text())["learner"]["prompt_tokens"]
    answered = [*question, {"role": "assistant", "content": "?"}, *[{"role": "tool", "content": "It is 7"}] * 2]
    dialogue = tokenizer.apply_chat_template(answered, tokenize=False, **options)
    assert dialogue.count("It is 7") == 2
    assert ("environment\nIt is 7" in dialogue) == name.startswith("olmo3")


@pytest.mark.parametrize("family", ["mistral-window", "gemma3", "olmo2", "olmo3", "phi3", "qwen3.5"])
def test_the_sampler_agrees_with_the_trainer_and_a_resume_keeps_its_bytes(family, tmp_path):
    save_random_model(family, tmp_path / "model", tmp_path / "adapter")
    (tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps({"prompt": text * 7}) for text in ("Count on. ", "Say more. "))
    )
    (tmp_path / "mine.py").write_text("def odd(completion_ids, **_): return [sum(ids) % 2 for ids in completion_ids]")
    task = ["--backbone", tmp_path / "model", "--data", tmp_path / "rows.jsonl", "--reward", f"{tmp_path}/mine.py:odd"]
    settings = ["sampling.max_new_tokens=70", "precision=f32", "memory.reuse_gib=0", "optim.lr=0.01"]
    task += ["--steps", 3, *(word for setting in settings for word in ("--set", setting))]
    run("stretch", "grpo", *task, "--out", tmp_path / "whole")
    run("stretch", "grpo", *task, "--out", tmp_path / "halves", "--stop-after", 1)
    run("stretch", "train", "--resume", tmp_path / "halves")

    for file in ("adapter/adapter_model.safetensors", "transcripts.jsonl"):
        assert (tmp_path / "whole" / file).read_bytes() == (tmp_path / "halves" / file).read_bytes()
    steps = [json.loads(line)["learner"] for line in (tmp_path / "whole" / "metrics.jsonl").read_text().splitlines()]
    assert len(steps) == 3 and all(step["updated"] and 0 < step["logprob_gap"] < 1e-5 for step in steps)


@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3_5_nothink"])
def test_a_reply_that_thinks_is_scored_within_the_thinking_that_qwen_opens(name, tmp_path):
    tokenizer = save_random_model("qwen3.5", tmp_path, tmp_path / "adapter")
    template = (PUBLISHED_TEMPLATES / f"{name}.jinja").read_text().replace("<|im_end|>", tokenizer.eos_token)
    (tmp_path / "chat_template.jinja").write_text(template)
    chat = [{"role": "user", "content": "2 + 2?"}, {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nFour."}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": chat}))
    ours = json.loads(
        run("stretch", "score", "--backbone", tmp_path, "--data", tmp_path / "chat.jsonl", "--device", "cpu")
    )
    assert tokenizer.decode(ours["ids"]) == "Hm.\n</think>\n\nFour.<end>"
    options = {"chat_template": template, "enable_thinking": True, "add_generation_prompt": True, "return_dict": False}
    theirs = logprobs(load(tmp_path), tokenizer, tokenizer.apply_chat_template(chat[:1], **options), ours["ids"])
    assert (theirs - torch.tensor(ours["logprobs"])).abs().max() < 1e-4
