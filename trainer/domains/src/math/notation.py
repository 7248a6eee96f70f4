"""Spells an answer so that Math-Verify reads what its writer meant. Left to guess, it takes 31 200 for 31 + 200."""

import re
from decimal import Decimal

SET_OFF = re.compile(r"(?<!\\)\$\$?(.+?)(?<!\\)\$\$?(?!\d)|\\[(\[](.+?)\\[)\]]", re.DOTALL)
MARKDOWN = re.compile(r"(?<![\w)}^])(\*+|_+|`+)(?=\S)(.+?)(?<=\S)\1(?!\w)")
GROUPED_DIGITS = re.compile(r"(?<![\d.^_])[1-9]\d{0,2}(?:(?: +|'|\{,\}|,\\! ?)\d{3})+(?![\d/])")
E_NOTATION = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}(?!\w|\.\d)")
SPACE = re.compile(r"(?<!\\)\\[,;: ]|\\q?quad|\\thinspace|~|[^\S\n]")
# Currency, degrees and a full stop.
NO_PART_OF_A_VALUE = re.compile(
    r"\\?[$€£¥₹]|\\(?:text)?(?:euro|pounds)\b|(?:[°º]|\^ *\\circ|\^ *\{ *\\circ *\}|\\degree)(?: *[CF]\b)?|(?<!\.)\. *$"
)
NUMBER_IN_A_FONT = re.compile(r"\\(?:mathbf|boldsymbol|textbf|text|mathrm)\{([-\d., ]+)\}")
# Words after a value. One letter, or two that are no unit, are variables.
UNIT = re.compile(
    r"(?<=[\w})]) *(?:\\(?:text\w*|mbox|mathrm) *\{[^{}\d]*\}|(?<=[\d} ])(?:[ckm]m|[km]g|m[lL]|ft|in|hr|lb)| [a-z]{3,})"
    r"(?:\^\{?\d\}?)? *$"
)


def with_plain_numbers(text: str) -> str:
    """For prose and for LaTeX. Markdown goes too."""
    text = SPACE.sub(" ", MARKDOWN.sub(r"\2", text)).replace("\N{MINUS SIGN}", "-")
    text = GROUPED_DIGITS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return E_NOTATION.sub(lambda number: format(Decimal(number[0]), "f"), text)


def as_one_formula(text: str) -> str:
    """Pieces of mathematics among words become a list, less the letters that the words only explain."""
    pieces = ["".join(found).strip() for found in SET_OFF.findall(text)]
    if not pieces or re.search(r"\d", SET_OFF.sub("", text)):
        return SET_OFF.sub(r"\1\2", text)
    first, *later = pieces
    return ", ".join(
        [first, *(piece for piece in later if not (len(piece) == 1 and piece.isalpha() and piece in first))]
    )


def respelt(text: str) -> str:
    formula = as_one_formula(with_plain_numbers(text))
    return NO_PART_OF_A_VALUE.sub("", NUMBER_IN_A_FONT.sub(r"\1", formula)).strip()


def without_unit(formula: str) -> str:
    return UNIT.sub("", UNIT.sub("", formula))


def bases(formula: str) -> set[str]:
    return set(re.findall(r"\d\}?_[{( ]*(\w+)", formula))
