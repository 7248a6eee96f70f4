"""A task for stretch whose Learner has a tool: the Scaffolder writes a product, and the Learner may use a calculator.

stretch-train --domain examples/calculator.py --steps 6 --seed 1 --set warmup.steps=7 --set sampling.max_new_tokens=48
"""

import json
import random
import re
from collections.abc import Callable

Chat = list[dict[str, str]]


def multiply(a: int, b: int) -> int:
    """Multiplies two numbers."""
    return int(a) * int(b)


def learner_tools() -> list[Callable[..., int]]:
    """Their type annotations and docstrings tell the Learner how to call them."""
    return [multiply]


def contexts() -> list[int]:
    """The first factor. Multiples of 7 are kept for the held-out questions."""
    return [first for first in range(12, 99) if first % 7]


def scaffolder_prompt(context: int) -> Chat:
    request = "Write a product of two numbers, such as 23 * 417."
    return [{"role": "user", "content": request}, {"role": "assistant", "content": f"{context} *"}]


def validate(context: int, text: str) -> list[int] | None:
    second = re.match(r"\s*([1-9]\d{0,7})\b", text)
    return [context, int(second[1])] if second else None


def learner_prompt(question: list[int]) -> Chat:
    return [{"role": "user", "content": f"What is {question[0]} * {question[1]}?"}]


def grade(question: list[int], text: str) -> float:
    """`text` is the Learner's last message, which follows any calls and their results."""
    return float(re.findall(r"\d+", text)[-1:] == [str(multiply(*question))])


def demonstration(context: int, seed: int) -> list[str]:
    """A very small model has to be shown a call. The tool's own result goes between the Learner's two messages."""
    second = random.Random(seed).randint(2, 999)
    call = json.dumps({"name": "multiply", "arguments": {"a": context, "b": second}})
    return [f" {second}", f"<tool_call>{call}</tool_call>", f"It is {multiply(context, second)}."]


def heldout() -> list[list[int]]:
    draw = random.Random(0)
    return [[draw.randrange(14, 99, 7), draw.randint(100, 99_999)] for _ in range(48)]
