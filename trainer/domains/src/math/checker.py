"""Math-Verify, loaded once by the sandbox's server. The sandbox has the time limit, so the library's are off."""

import logging
from typing import TYPE_CHECKING, Any

from math_verify import ExprExtractionConfig, LatexExtractionConfig, LatexNormalizationConfig, grader, parse, verify
from sympy import Expr, Float, Rational, UnevaluatedExpr, latex, sympify

# The sandbox runs that file just before this one.
if TYPE_CHECKING:
    from notation import bases, respelt, with_plain_numbers, without_unit

# A decimal must agree to six places and four significant digits, or else to all the digits of a float.
PLACES, DIGITS, FLOAT_DIGITS = Rational("5e-7"), Rational("5e-4"), Rational("1e-15")
# The library's own units include single letters, so that 7t is 7.
AS_WRITTEN = LatexNormalizationConfig(units=False, malformed_operators=True, nits=True, boxed="last")
WHOLE_BOX = LatexExtractionConfig(boxed_match_priority=0, normalization_config=AS_WRITTEN)


def final_answer(reply: str) -> str | None:
    """Of a reply with no box."""
    text = with_plain_numbers(reply).strip().removesuffix(".")
    found = parse(
        text, [LatexExtractionConfig(normalization_config=AS_WRITTEN), ExprExtractionConfig()], parsing_timeout=None
    )
    return str(found[-1]) if found else None


def exact(value: Expr) -> Expr:
    return value.xreplace({decimal: Rational(str(decimal)) for decimal in value.atoms(Float)}).doit()


def same_number(one: Any, other: Any, *precisions: int) -> bool:
    """Replaces the library's test, whose tolerance is absolute. Percentages and matrices are left to it."""
    if not all(
        isinstance(value, Expr) and value.is_number and not value.has(UnevaluatedExpr) for value in (one, other)
    ):
        return bool(same_for_library(one, other, *precisions))
    gap, size = abs(exact(one) - exact(other)), abs(exact(one))
    if not (one.has(Float) or other.has(Float)):
        return bool(gap.equals(0))
    return bool(gap <= max(min(PLACES, DIGITS * size), FLOAT_DIGITS * size))


def same_formula(truth: str, answer: str) -> bool:
    expected, given = (
        parse(rf"\boxed{{{formula}}}", [WHOLE_BOX], extraction_mode="first_match", parsing_timeout=None)
        for formula in (truth, answer)
    )
    return bool(verify(expected, given, allow_set_relation_comp=True, timeout_seconds=None))


def same_answer(truth: str, answer: str) -> bool:
    if truth.split() == answer.split():
        return True
    truth, answer = respelt(truth), respelt(answer)
    # The library passes over a number's subscript.
    if not bases(answer) <= (bases(truth) or {"10"}):
        return False
    readings = dict.fromkeys([(without_unit(truth), without_unit(answer)), (truth, answer)])
    return any(same_formula(*pair) for pair in readings)


def answer_of(program: str) -> str:
    names: dict[str, Any] = {"__name__": "__main__"}
    exec(program, names)
    answer = names["answer"]
    return answer if isinstance(answer, str) else str(latex(sympify(answer)))


same_for_library, grader.sympy_numeric_eq = grader.sympy_numeric_eq, same_number
logging.disable()
# The parser builds its tables on first use, and each comparison is a fork of this process.
same_answer(r"\frac{\sqrt{2}}{2} + (1 - x)^2 \cdot \pi", r"[0, 1) \cup \{2\}")
