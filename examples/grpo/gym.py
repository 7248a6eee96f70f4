"""A task of reasoning-gym, with its own scorer as the reward. It needs `pip install reasoning-gym`."""

from typing import Any

import reasoning_gym
import stretch

TASK = "chain_sum"
SIZES = {"min_terms": 2, "max_terms": 2, "min_digits": 1, "max_digits": 2}
Chat = list[dict[str, str]]


def gym_score(completions: list[Chat], entry: list[dict[str, Any]], **_: Any) -> list[float]:
    score = reasoning_gym.get_score_answer_fn(TASK)
    return [score(chat[0]["content"].strip(), item) for chat, item in zip(completions, entry, strict=True)]


def row(entry: dict[str, Any]) -> dict[str, Any]:
    system = {"role": "system", "content": "Reply with the number alone."}
    return {"prompt": [system, {"role": "user", "content": entry["question"]}], "entry": entry}


if __name__ == "__main__":
    entries = reasoning_gym.create_dataset(TASK, size=800, seed=1, **SIZES)
    distinct = [row(entry) for entry in {entry["question"]: entry for entry in entries}.values()]
    run = stretch.grpo(
        distinct[100:],
        gym_score,
        eval_data=distinct[:100],
        steps=20,
        settings={"sampling.max_new_tokens": 8, "optim.lr": 5e-4, "eval.during": 0},
    )
    print({when: run.summary["heldout"][when]["accuracy"] for when in ("base", "final")})
