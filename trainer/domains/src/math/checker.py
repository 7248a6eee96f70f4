"""Math-Verify, loaded once by the sandbox's server. The sandbox has the time limit, so the library's are off."""

import logging
import re
from typing import TYPE_CHECKING, Any

from math_verify import ExprExtractionConfig, LatexExtractionConfig, LatexNormalizationConfig, grader, parse, verify
from sympy import Expr, Float, Rational, UnevaluatedExpr, latex, sympify

# The sandbox runs that file just before this one.
if TYPE_CHECKING:
    from notation import (
        PERCENT,
        bases,
        clock_time,
        is_the_questions_own,
        listed_words,
        multiplied_out,
        respelt,
        stated_formula,
        units_differ,
        with_formulas_set_off,
        with_its_words,
        with_plain_numbers,
        without_echo,
        without_recurring_decimals,
        without_unit,
    )

# A decimal must agree to six places and four significant digits, or else to all the digits of a float.
PLACES, DIGITS, FLOAT_DIGITS = Rational("5e-7"), Rational("5e-4"), Rational("1e-15")
# The library's own units include single letters, so that 7t is 7.
AS_WRITTEN = LatexNormalizationConfig(units=False, malformed_operators=True, nits=True, boxed="last")
WHOLE_BOX = LatexExtractionConfig(boxed_match_priority=0, normalization_config=AS_WRITTEN)
ASKS_FOR_AN_ORDER = re.compile(
    r"\b(?:order|arrange|rank|sort|list)\b.*\bfrom (?:\w+est|least|most) to|(?:creasing|scending) order", re.I
)
ASKS_FOR_A_RATIO = re.compile(r"\b(?:ratios?|odds|proportion|scale)\b", re.I)


def final_answer(reply: str, question: str = "") -> str | None:
    """Of a reply with no box."""
    text = with_plain_numbers(without_echo(reply, question)).strip().removesuffix(".")
    text = multiplied_out(text, question).strip()
    if formula := stated_formula(text):
        return with_its_words(formula, text)
    text = with_formulas_set_off(text)
    found = parse(
        text, [LatexExtractionConfig(normalization_config=AS_WRITTEN), ExprExtractionConfig()], parsing_timeout=None
    )
    return with_its_words(str(found[-1]), text) if found else None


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


def same_value(truth: str, answer: str, question: str) -> bool:
    # The library passes over a number's subscript.
    if not bases(answer) <= (bases(truth) or {"10"}):
        return False
    time, given_time = clock_time(truth), clock_time(answer)
    if time and given_time and not ASKS_FOR_A_RATIO.search(question):
        halves_of_the_day = {time[3], given_time[3]} - {None}
        return int(time[1] + time[2]) == int(given_time[1] + given_time[2]) and len(halves_of_the_day) < 2
    if given_time and given_time[2] == "00" and truth.isdigit():
        return int(truth) == int(given_time[1])
    wants_order = bool(ASKS_FOR_AN_ORDER.search(question))
    expected, given = listed_words(truth), listed_words(answer.rpartition("=")[2])
    # The library would multiply the letters of a word.
    if expected and given and max(map(len, expected + given)) >= 3:
        return "".join(expected) == "".join(given) or (not wants_order and sorted(expected) == sorted(given))
    if wants_order and "," in truth and not re.search(r"[(\[=]|\\\{|\d,\d{3}\b", truth):
        truth = f"({truth})"
    truth, answer = (PERCENT.sub(r"\\%", without_recurring_decimals(formula)) for formula in (truth, answer))
    readings = [(without_unit(truth), without_unit(answer)), (truth, answer)]
    # A label below one is a share, unless the question speaks of percentages.
    if PERCENT.search(question + truth) or not (question and re.match(r"0?\.|\\[dt]?frac", truth)):
        readings.append((without_unit(PERCENT.sub("", truth)), without_unit(PERCENT.sub("", answer))))
    return any(same_formula(*pair) for pair in dict.fromkeys(readings))


def same_answer(truth: str, answer: str, question: str = "") -> bool:
    if truth.split() == answer.split():
        return True
    truth, answer = (multiplied_out(with_plain_numbers(text), question) for text in (truth, answer))
    if units_differ(truth, answer):
        return False
    truth, answer = respelt(truth), respelt(answer)
    return same_value(truth, answer, question) and not is_the_questions_own(truth, answer, question)


def answer_of(program: str) -> str:
    names: dict[str, Any] = {"__name__": "__main__"}
    exec(program, names)
    answer = names["answer"]
    return answer if isinstance(answer, str) else str(latex(sympify(answer)))


same_for_library, grader.sympy_numeric_eq = grader.sympy_numeric_eq, same_number
logging.disable()
# The parser builds its tables on first use, and each comparison is a fork of this process.
same_answer(r"\frac{\sqrt{2}}{2} + (1 - x)^2 \cdot \pi", r"[0, 1) \cup \{2\}")
