"""Arithmetic on numbers of 1 to 6 digits. A small model always solves the shortest, and never the long ones.

Set SPLIT=dev for the held-out questions on which settings are chosen.
"""

import operator
import os
import random
import re
import zlib

Question = tuple[int, str, int]
SIGNS = {"addition": "+", "subtraction": "-", "multiplication": "*"}
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
MAX_DIGITS = 6


def split_of(question: Question) -> str:
    first, sign, second = question
    return {0: "test", 1: "dev"}.get(zlib.crc32(f"{first} {sign} {second}".encode()) % 8, "training")


def answer(question: Question) -> int:
    first, sign, second = question
    return int(OPERATIONS[sign](first, second))


def draw(split: str, kind: str | None, source: random.Random) -> Question:
    """Each length of each number is as likely as any other."""

    def number() -> int:
        digits = source.randint(1, MAX_DIGITS)
        return source.randrange(10 ** (digits - 1), 10**digits)

    while True:
        smaller, larger = sorted([number(), number()])
        question = (larger, SIGNS[kind or source.choice(list(SIGNS))], smaller)
        if split_of(question) == split:
            return question


def contexts() -> list[int]:
    """The Scaffolder starts from nothing."""
    return list(range(100))


def question_kinds() -> list[str]:
    return list(SIGNS)


def scaffolder_prompt(context: int, kind: str | None = None) -> list[dict[str, str]]:
    return [{"role": "system", "content": "Set a problem."}, {"role": "user", "content": kind or "any"}]


def validate(context: int, text: str) -> Question | None:
    found = re.fullmatch(r"([1-9][0-9]{0,5}) ([-+*]) ([1-9][0-9]{0,5})", text.strip())
    if not found:
        return None
    question = (int(found[1]), found[2], int(found[3]))
    return question if question[0] >= question[2] and split_of(question) == "training" else None


def learner_prompt(question: Question) -> list[dict[str, str]]:
    return [{"role": "system", "content": "Compute."}, {"role": "user", "content": "{} {} {}".format(*question)}]


def grade(question: Question, text: str) -> float:
    return float(text.strip() == author_solution(question))


def author_solution(question: Question) -> str:
    return str(answer(question))


def random_question(context: int, seed: int, kind: str | None = None) -> Question:
    return draw("training", kind, random.Random(seed))


def demonstration(context: int, seed: int, kind: str | None = None) -> list[str]:
    question = random_question(context, seed, kind)
    return ["{} {} {}".format(*question), author_solution(question)]


def heldout() -> list[Question]:
    source = random.Random(0)
    return [draw(os.environ.get("SPLIT", "test"), None, source) for _ in range(200)]
