"""An export's tokenizer writes, in transformers, the prompts that its run was trained on."""

import json

import pytest
import transformers
from models import TEMPLATE, run, save_random_model

DATED = "{{ strftime_now('%d %B %Y') }}" + TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system message') }}{% endif %}" + TEMPLATE
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Halve 8."}]
FUNCTIONS = '''
def halve(number: int) -> int:
    """Halves a number.

    Args:
        number: An even one.
    """
    return number // 2

def nothing(completions, **_):
    return [0] * len(completions)
'''


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        (DATED, ["01 January 2026", "Be brief.\n\nYou may call these tools", "<think></think>"]),
        (NO_SYSTEM, ["<start>user\nBe brief.", "</tool_call>\n\nHalve 8."]),
    ],
)
def test_the_date_the_switch_the_system_message_and_the_tools_are_as_in_training(tmp_path, template, parts):
    backbone, trained, exported = tmp_path / "model", tmp_path / "run", tmp_path / "lora"
    save_random_model("llama", backbone, tmp_path / "adapter")
    (backbone / "chat_template.jinja").write_text(template)
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": CHAT}))
    (tmp_path / "mine.py").write_text(FUNCTIONS)
    task = ["--data", tmp_path / "rows.jsonl", "--reward", f"{tmp_path}/mine.py:nothing"]
    task += ["--tools", f"{tmp_path}/mine.py:halve", "--set", "sampling.max_new_tokens=2"]
    run("stretch", "grpo", "--backbone", backbone, "--out", trained, *task)
    run("stretch", "export", trained, "--out", exported)

    functions = {}
    exec(FUNCTIONS, functions)
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    ids = tokenizer.apply_chat_template(CHAT, tools=[functions["halve"]], add_generation_prompt=True)["input_ids"]
    assert all(part in tokenizer.decode(ids) for part in parts), tokenizer.decode(ids)
    assert len(ids) == json.loads((trained / "metrics.jsonl").read_text())["learner"]["prompt_tokens"]
