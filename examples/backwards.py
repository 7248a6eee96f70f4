"""Saying a list of words backwards. Training has 12 given lists, too long for a small model, and no generator of more.

Set SPLIT=dev for the held-out questions on which settings are chosen.
"""

import os
import random
import re

WORDS = (
    "apple bird book bread chair cloud coat door dream drum egg farm fish fork frog glass grass hand hat hill horse "
    "house key king lake lamp leaf milk moon nail nose oil pen rain ring river road rope salt sand ship shoe snow "
    "song star stone sun table tea tree wall wheel wind wolf"
)
LENGTH = 5


def lists(split: str, count: int) -> list[list[str]]:
    source = random.Random(split)
    return [source.sample(WORDS.split(), LENGTH) for _ in range(count)]


def contexts() -> list[list[str]]:
    return lists("given", 12)


def bare_question(context: list[str]) -> list[str]:
    return context


def request(context: list[str], example: str) -> list[dict[str, str]]:
    return [
        {"role": "system", "content": "Write other words."},
        {"role": "user", "content": "cat box sky cup leg"},
        {"role": "assistant", "content": example},
        {"role": "user", "content": " ".join(context)},
    ]


def scaffolder_prompt(context: list[str]) -> list[dict[str, str]]:
    return request(context, "dog map bed ice arm")


def validate(context: list[str], text: str) -> list[str] | None:
    words = re.findall(r"[a-z]+", text.lower())
    is_new = words != context and len(set(words)) == len(words)
    return words if is_new and 2 <= len(words) <= LENGTH else None


def learner_prompt(question: list[str]) -> list[dict[str, str]]:
    return [{"role": "system", "content": "Say it backwards."}, {"role": "user", "content": " ".join(question)}]


def grade(question: list[str], text: str) -> float:
    return float(text.split() == question[::-1])


def author_solution(question: list[str]) -> str:
    return " ".join(question[::-1])


def heldout() -> list[list[str]]:
    return lists(os.environ.get("SPLIT", "test"), 100)
