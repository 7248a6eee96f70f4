"""Math-Verify, loaded once by the sandbox's server. The sandbox has the time limit, so the library's are off."""

import logging
import re
from typing import Any

from math_verify import parse, verify
from sympy import latex, sympify

# The library's default of 15 digits takes 1/2^99 for 1/2^98.
DIGITS = 200
# A decimal must agree to this many places, and to this many significant digits.
PLACES, SIGNIFICANT = 6, 4


def parsed(text: str) -> list[Any]:
    return list(parse(text, parsing_timeout=None))


def final_answer(reply: str) -> str | None:
    found = parsed(reply)
    return str(found[-1]) if found else None


def same_answer(first: str, second: str) -> bool:
    one, other = (parsed(rf"$\boxed{{{answer}}}$") for answer in (first, second))
    zeros = [len(run) for run in re.findall(r"(?<![1-9])\.(0*)[1-9]", f"{first} {second}")]
    places = max(PLACES, SIGNIFICANT + max(zeros, default=0))
    return bool(verify(one, other, places, DIGITS, allow_set_relation_comp=True, timeout_seconds=None))


def answer_of(program: str) -> str:
    names: dict[str, Any] = {"__name__": "__main__"}
    exec(program, names)
    answer = names["answer"]
    return answer if isinstance(answer, str) else str(latex(sympify(answer)))


logging.disable()
# The parser builds its tables on first use, and each comparison is a fork of this process.
same_answer(r"\frac{\sqrt{2}}{2} + (1 - x)^2 \cdot \pi", r"[0, 1) \cup \{2\}")
