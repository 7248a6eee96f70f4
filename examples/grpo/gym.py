"""A task of reasoning-gym, with its own scorer as the reward. It needs `pip install reasoning-gym`."""

import re
from typing import Any

import reasoning_gym
import stretch

TASK = "chain_sum"
SIZES = {"min_terms": 2, "max_terms": 2, "min_digits": 1, "max_digits": 2}
Chat = list[dict[str, str]]


def first_number(text: str) -> str | None:
    found = re.search(r"-?\d+", text)
    return found[0] if found else None


def gym_score(completions: list[Chat], entry: list[dict[str, Any]], **_: Any) -> list[float]:
    score = reasoning_gym.get_score_answer_fn(TASK)
    return [score(first_number(chat[0]["content"]), item) for chat, item in zip(completions, entry, strict=True)]


def row(entry: dict[str, Any]) -> dict[str, Any]:
    prompt = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": entry["question"]},
        # It begins the model's reply.
        {"role": "assistant", "content": "Final answer:"},
    ]
    return {"prompt": prompt, "entry": entry}


if __name__ == "__main__":
    entries = reasoning_gym.create_dataset(TASK, size=800, seed=1, **SIZES)
    distinct = [row(entry) for entry in {entry["question"]: entry for entry in entries}.values()]
    run = stretch.grpo(
        distinct[100:],
        gym_score,
        eval_data=distinct[:100],
        steps=20,
        settings={"sampling.max_new_tokens": 5, "optim.lr": 5e-4, "eval.during": 0, "reward.success": "gym_score"},
    )
    print({when: run.summary["heldout"][when]["accuracy"] for when in ("base", "final")})
