"""A task for stretch: the Scaffolder writes a sum, and the Learner works it out."""

import re


def contexts() -> list[int]:
    """What the Scaffolder builds on. Here it is the first term."""
    return [first for first in range(1, 41) if first % 4]


def scaffolder_prompt(context: int) -> list[dict[str, str]]:
    # A last message of the assistant begins the model's reply.
    request = "Write a sum of two numbers, such as 12 + 7."
    return [{"role": "user", "content": request}, {"role": "assistant", "content": f"{context} +"}]


def validate(context: int, text: str) -> list[int] | None:
    """The question, as any JSON value, or None if the Scaffolder's text is of no use."""
    second = re.match(r"\s*(\d{1,3})\b", text)
    return [context, int(second[1])] if second else None


def learner_prompt(question: list[int]) -> list[dict[str, str]]:
    return [{"role": "user", "content": f"What is {question[0]} + {question[1]}?"}]


def grade(question: list[int], text: str) -> float:
    """From 0 to 1, with success at 1."""
    return float(re.findall(r"\d+", text)[-1:] == [str(sum(question))])


def heldout() -> list[list[int]]:
    """Questions for measuring progress. No context has their first term."""
    return [[first, second] for first in range(4, 41, 4) for second in range(1, 21)]
