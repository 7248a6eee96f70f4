"""Two reward functions as TRL calls them. `python sums.py` trains on them."""

import re
from typing import Any

Chat = list[dict[str, str]]


def is_right(completions: list[Chat], answer: list[int], **_: Any) -> list[float]:
    last_numbers = [re.findall(r"\d+", chat[0]["content"])[-1:] for chat in completions]
    return [float(number == [str(truth)]) for number, truth in zip(last_numbers, answer, strict=True)]


def is_brief(completions: list[Chat], **_: Any) -> list[float]:
    """1 for no letter at all, and less for each."""
    return [1 / (1 + sum(map(str.isalpha, chat[0]["content"]))) for chat in completions]


def rows(first_terms: list[int]) -> list[dict[str, Any]]:
    def prompt(first: int, second: int) -> Chat:
        return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"{first} + {second} ="}]

    return [{"prompt": prompt(a, b), "answer": a + b} for a in first_terms for b in range(1, 21)]


TRAINING = rows([first for first in range(1, 21) if first % 4])
VALIDATION = rows([4, 8, 12, 16, 20])

if __name__ == "__main__":
    import stretch

    run = stretch.grpo(
        TRAINING,
        [is_right, is_brief],
        eval_data=VALIDATION,
        steps=20,
        settings={"sampling.max_new_tokens": 12, "optim.lr": 5e-4, "eval.during": 1, "reward.success": "is_right"},
    )
    for when in ("base", "final"):
        print(when, run.summary["heldout"][when]["rewards"])
