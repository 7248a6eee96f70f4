"""Spells an answer so that Math-Verify reads what its writer meant. Left to guess, it takes 31 200 for 31 + 200."""

import re
from decimal import Decimal
from itertools import takewhile
from math import gcd
from unicodedata import normalize

SET_OFF = re.compile(r"(?<!\\)\$\$?(.+?)(?<!\\)\$\$?(?!\d)|\\[(\[](.+?)\\[)\]]", re.DOTALL)
MARKDOWN = re.compile(r"(?<![\w)}^])(\*+|_+|`+)(?=\S)(.+?)(?<=\S)\1(?!\w)")
GROUPED_DIGITS = re.compile(r"(?<![\d.^_])[1-9]\d{0,2}(?:(?: +|'|\{,\}|,\\! ?)\d{3})+(?![\d/])")
E_NOTATION = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}(?!\w|\.\d)")
MIXED_NUMBER = re.compile(r"(?<![\w./^])(\d+) (\d+)[/\N{FRACTION SLASH}](\d+)(?![\w/^]|\.\d)")
RECURRING = re.compile(r"(\d*)\.(\d*) ?\\(?:overline|bar) *(\d|\{\d+\})")
CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?:([ap])m)?")
ROOT_SIGN = re.compile(r"√ ?(?:\(([^()]*)\)|\{([^{}]*)\}|(\d*\.?\d+|[a-zA-Zπ]))")
SPACE = re.compile(r"(?<!\\)\\[,;: ]|\\q?quad|\\thinspace|~|[^\S\n]")
# Currency, degrees and a full stop.
NO_PART_OF_A_VALUE = re.compile(
    r"\\?[$€£¥₹]|\\(?:text)?(?:euro|pounds)\b|(?:[°º]|\^ *\\circ|\^ *\{ *\\circ *\}|\\degree)(?: *[CF]\b)?|(?<!\.)\. *$"
)
NUMBER_IN_A_FONT = re.compile(r"\\(?:mathbf|boldsymbol|textbf|text|mathrm)\{([-\d., ]+)\}")
TEXT = re.compile(r"\\(?:text\w*|mbox|mathrm) *\{([^{}\d]*)\}")
PERCENT = re.compile(r" *(?:\\?%|(?:\\text\w*\{ *)?per ?cent\b(?: *\})?)")

SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALES |= {"mil": 10**6, "mln": 10**6, "bn": 10**9}
SCALED = re.compile(
    rf"(?<![\d/.^])(\d+(?:,\d{{3}}){{,4}}(?:\.\d+)?) *(\\(?:text\w*|mbox|mathrm) *\{{ *)?({'|'.join(SCALES)})s?\b", re.I
)
CHANGES_A_VALUE = re.compile(
    rf"\b(?:(?:{'|'.join(SCALES)}|lakh|crore|tenth)(?:th)?s?|halves|(?:thir|four|fif|six|seven|eigh|nin)(?:ds|ths)"
    r"|and an? (?:half|third|quarter)|or (?:more|less|fewer)|not|wrong|below zero|factorial|per ?cent|pi)\b"
    r"|^ *(?:squared|cubed|doubled|tripled|halved|(?:half|third|(?-i:k|i|M)) *$)",
    re.I,
)
# Words after a value. One letter, or two that are no unit, are variables.
UNIT = re.compile(
    rf"(?<=[\w}})])(?: *(?:{TEXT.pattern}|(?<=[\d}} ])(?:[ckm]m|[km]g|m[lL]|ft|in|hr|lb|oz|mi|yd)\b| [a-z]{{3,}}\b)"
    r"(?: */ *[a-z]+\b| */(?= *\\text))?(?:\^\{?-?\d\}?)?){1,4}(?= *(?:[,;]|$))"
)
# The spellings of each unit, in the singular. The first is its name.
SPELLINGS = """
    m/meter/metre mm/millimeter/millimetre cm/centimeter/centimetre km/kilometer/kilometre
    g/gram mg/milligram kg/kilogram/kilo l/liter/litre ml/milliliter/millilitre
    inch/inche/in foot/feet/ft yard/yd mile/mi ounce/oz pound/lb/£ ton/tonne gallon/gal
    ms/millisecond second/sec/s minute/min hour/hr/h day week month year/yr dollar/usd/$ cent/¢ euro/€
    degree/deg/°/circ radian/rad celsius/c fahrenheit/f kelvin/k newton/n joule/j watt/w volt/v
    square/squared/sq/2/² cubic/cubed/3/³
"""
MEASURES = {spelling: group.split("/")[0] for group in SPELLINGS.split() for spelling in group.split("/")}
ABBREVIATED_RATES = {"mph": "mile hour", "kph": "km hour"}
# Signs that are written onto a number. A dollar sign with a partner opens a formula.
UNIT_SIGN = re.compile(r"[€£¢°]|(?<=\\)\$|^\$(?=[^$]*$)|(?<=\\)circ\b|(?:(?<=°)|(?<=circ)|(?<=circ\})) ?[CF]\b")

# What remains of a text when its spacing, punctuation and markup are set aside.
SUBSTANCE = re.compile(r"[^\W_]|[-+=<>]")
SENTENCE_END = re.compile(r"[.?!]\W*\s")
PHRASE = re.compile(r"(?<![\\\w])[^\W\d]{2,}\W+\w")
# Shorter runs are shared with the question by chance.
COPIED_PHRASE_CHARS, COPIED_RUN_CHARS = 7, 24
NUMBERING = re.compile(r"\A\W*(?:(?:problem|question|exercise|task|step|q)[ #]*\d+\b|\d+[.)](?= ))", re.I)
FORMULA_NUMBER_OR_SIGN = re.compile(rf"{SET_OFF.pattern}|\d(?:[\d.,/]*\d)?|\S", re.DOTALL)

FUNCTIONS = "sqrt|sin|cos|tan|log|ln|gcd|lcm|binom|pi"
# Each pattern is another way to write what follows it.
SYNONYMS = {
    r"\\[dt]?frac *(\d) *(\d)": r" \1/\2 ",
    r"\\log_(\d)": r"\\log_{\1}",
    r"√|(?:the )?square root of": " sqrt ",
    r"\\[dt]binom|\\?choose\b": " binom ",
    r" *(?:²|squared\b)": "^2",
    r" *(?:³|cubed\b)": "^3",
    r" factorial\b": "!",
    r"\\(?:[dt]?frac|left|right|displaystyle|[bB]igg?[lr]?|!)|\\[()\[\]]|\$": " ",
    r"\\(?:cdot|times|ast)|(?<=\d) *x *(?=\d)|[\N{MULTIPLICATION SIGN}·]|\b(?:times|multiplied by)\b": "*",
    r"\\div|\\over\b|\b(?:divided by|over)\b": "/",
    r"\b(?:plus|minus|to the power of)\b|(?<=[\d%]) +(?:and|by|from|of) +(?=\d)": "+",
}
PROSE = re.compile(rf"(?<![\\a-z])(?!(?:{FUNCTIONS})(?![a-z]))[a-z][a-z']+|[?:;]|\.(?!\d|\\overline)", re.I)
OPERAND = re.compile(rf"\d*\.?\d+|{FUNCTIONS}|(?<=\\)[a-z]+|[a-zA-Z!|]")
IDLE_STEP = re.compile(r"(?:[-+] *0|[*/^] *\{?1\}?)(?![\d.])|(?<![\d.])(?:0 *\+|1 *\*)")
LONE_NUMBER = re.compile(r"[-{ ]*(?:\d*\.?\d+|(\d+)[/{} ]+(\d+))[}\\% ]*")
ASKS_FOR = re.compile(
    r"\b(?:what(?: is|'s)|compute|calculate|evaluate|simplify|reduce|convert|write|express|divide|find|value of)\b"
    r"(?: the (?:fraction|decimal|number))?:?|^(?=[^a-z]*$)",
    re.I,
)

# Words, stops, emoji, tags and formulas that are set off end a bare formula. The group "latex" is part of one.
# Two letters beside an operator are variables.
NO_BARE_FORMULA = re.compile(
    rf"(?P<latex>\\begin\{{.*?\\end\{{\w+\}}|\\(?:text\w*|mbox|math\w+) *\{{[^{{}}]*\}}|\\[a-zA-Z]+"
    rf"|(?<=:\d\d) ?[apAP]\.?[mM]\b)|{SET_OFF.pattern}"
    rf"|\b(?!(?:{FUNCTIONS})\b)(?:[^\W\d_](?:[^\W\d_]|'){{2,}}"
    r"|(?<![-+*/^=({])(?<![-+=] )[^\W\d_]{2}\b(?![-+*/(]| [-+=] ))(?:\^\{?\d\}?)?:?"
    r"|\b[aAI](?= [\w$])|[.?](?!\S)|(?<! ):(?!\S)|[\u2600-\U0010ffff]|</?[|a-z_]+>",
    re.DOTALL,
)
BARE_FORMULA = re.compile(r"""[^\s,;:"](?:.*[^\s,;:("])?""")
# In prose, one of these tells a formula from a number.
FORMULA_SIGN = re.compile(
    r"\\[a-zA-Z$]|[\w)]\^|\d:\d|\d[a-zA-Z]\b|\b(?:sqrt|pi)\b|[(\[][^(\[,]*,[^(\[]*[)\]]"
    r"|\b[a-z] ?[-+] ?\d|\d ?[-+] ?[a-z]\b"
)
# The library reads these well by itself: a number, perhaps with a unit, perhaps as the result of a sum.
QUANTITY = re.compile(
    r"(?:(?:[^a-zA-Z]| x )*(?:=|[a-z]? ?\\approx) *|\(?[A-E]\) |\*+)?-?[$€£]?-?(?:\d{1,3}(?:,\d{3})+|\d*)\.?\d+"
    r"(?: ?[%$€£¢!]| [CFJKNVW]|st|nd|rd|th|[ap]m"
    rf"| ?(?:[mgshlL]|(?:{'|'.join(word for word in (*MEASURES, *ABBREVIATED_RATES) if len(word) > 1)})s?)"
    r"(?:/[a-z]+)?(?:\^\{?\d\}?)?)?"
)
ANSWER_IS = re.compile(r"\banswer(?: is:?|:)\s*", re.I)


def with_latex_signs(text: str) -> str:
    text = ROOT_SIGN.sub(r"\\sqrt{\1\2\3}", text).replace("≈", r"\approx ")
    text = re.sub(r"π|(?<=\d)pi\b", r"\\pi ", text)
    text = re.sub("⁻?[⁰¹²³⁴-⁹]+", lambda power: f"^{{{normalize('NFKC', power[0])}}}", text)
    text = re.sub(" ?([¼-¾⅐-⅞])", lambda share: " " + normalize("NFKC", share[1]), text)
    text = MIXED_NUMBER.sub(
        lambda mixed: mixed.expand(r"\1\\frac{\2}{\3}") if float(mixed[2]) < float(mixed[3]) else mixed[0], text
    )
    return text.replace("\N{FRACTION SLASH}", "/")


def with_plain_numbers(text: str) -> str:
    """For prose and for LaTeX. Markdown goes too."""
    text = with_latex_signs(SPACE.sub(" ", MARKDOWN.sub(r"\2", text))).replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"\bnegative (?=\d)", "-", text)
    text = GROUPED_DIGITS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return E_NOTATION.sub(lambda number: format(Decimal(number[0]), "f"), text)


def bare_formulas(text: str) -> list[tuple[int, int]]:
    """The spans of what is neither words, nor set off, nor a mere quantity."""
    masked = NO_BARE_FORMULA.sub(lambda found: ("x" if found["latex"] else "\n") * len(found[0]), text)
    spans = []
    for found in BARE_FORMULA.finditer(masked):
        formula = text[found.start() : found.end()]
        if formula.count(")") > formula.count("(") + formula.count("["):
            formula = formula.removesuffix(")")
        if re.search(r"[^\W_]", formula) and not QUANTITY.fullmatch(formula):
            spans.append((found.start(), found.start() + len(formula)))
    return spans


def stated_formula(text: str) -> str | None:
    """The bare formula that is the whole text, or that follows its last "answer is"."""
    *before, stated = ANSWER_IS.split(text)
    for start, end in bare_formulas(stated)[:1]:
        formula, rest = stated[:end], stated[end:]
        is_complete = re.match(r" *(?:\.(?! \d)|\n|$)", rest) or FORMULA_SIGN.search(formula)
        if start == 0 and (is_complete if before else not rest):
            return formula
    return None


def with_formulas_set_off(text: str) -> str:
    """The library would take only a number from each. That suits working which ends in one."""
    for start, end in reversed(bare_formulas(text)):
        formula = text[start:end]
        result = formula.rpartition("=")[2].strip()
        if FORMULA_SIGN.search(result) and not QUANTITY.fullmatch(result):
            text = rf"{text[:start]}\({formula}\){text[end:]}"
    return text


def without_recurring_decimals(formula: str) -> str:
    def as_fraction(found: re.Match[str]) -> str:
        whole, fixed, period = found[1] or "0", found[2], found[3].strip("{}")
        numerator = int(whole + fixed + period) - int(whole + fixed)
        return rf"\frac{{{numerator}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"

    return RECURRING.sub(as_fraction, formula)


def clock_time(formula: str) -> re.Match[str] | None:
    return CLOCK.fullmatch(re.sub(r"[ .]|\\!", "", TEXT.sub(r"\1", formula.rpartition("=")[2])).lower())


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


def multiplied_out(text: str, question: str) -> str:
    """5 million becomes 5000000, unless the question counts in millions."""

    def in_digits(found: re.Match[str]) -> str:
        number, opened_text, scale = found.groups("")
        is_counted = re.search(rf"\b(?:in|many) {scale}", question, re.I)
        value = Decimal(number.replace(",", "")) * (1 if is_counted else SCALES[scale.lower()])
        return f"{value.normalize():f}{opened_text}"

    return SCALED.sub(in_digits, SCALED.sub(in_digits, text))


def without_unit(formula: str) -> str:
    return UNIT.sub(lambda unit: unit[0] if CHANGES_A_VALUE.search(TEXT.sub(r" \1", unit[0])) else "", formula)


def measure(word: str) -> str | None:
    return MEASURES.get(re.sub(r"(?<=..)s$", "", word.lower()))


def units(text: str) -> set[str]:
    tails = [unit[0] for unit in UNIT.finditer(respelt(text))]
    written = TEXT.sub(r" \1", " ".join(tails + UNIT_SIGN.findall(text))).replace(".", "")
    for short, rate in ABBREVIATED_RATES.items():
        written = written.replace(short, rate)
    words = re.findall(r"[a-z]+|[\d²³$€£¢°]", written.lower())
    return {measure(word) or re.sub(r"(?:ie|e)?s$|[ey]$", "", word) for word in words} - {"unit"}


def units_differ(truth: str, answer: str) -> bool:
    """Other nouns need only overlap, so that red pens are pens."""
    one, other = units(truth), units(answer)
    if not all(found - {"square", "cubic"} for found in (one, other)):
        return False
    # These signs leave the rest unsaid, as in dollars a day or degrees Celsius.
    is_bare_sign = any(found in ({"dollar"}, {"degree"}) for found in (one, other))
    return one.isdisjoint(other) or (not is_bare_sign and any(map(measure, one ^ other)))


def with_its_words(number: str, text: str) -> str:
    """The library takes a number out of prose without the words that say what it counts or change its value."""
    text = re.sub(r"(?<=[mtn])\^\{?([23])\}?", lambda power: f" {MEASURES[power[1]]}", text.replace(",", ""))
    tails = re.findall(rf"(?<![\w.]){re.escape(number)}(?![.,]?\d)(?:\$|\\\))?( *%|[a-zA-Z /&]*)", text)
    tail = tails[-1].strip() if tails else ""
    if PERCENT.match(tail):
        return number + r"\%"
    changing = CHANGES_A_VALUE.match(tail)
    words = takewhile(lambda word: word != "in" and (word == "per" or measure(word)), re.findall(r"\w+", tail))
    kept = changing[0] if changing else " ".join(words)
    return rf"{number} \text{{ {kept}}}" if kept else number


def listed_words(formula: str) -> list[str]:
    """Empty unless there are only letters, so that no other reading is lost."""
    text = TEXT.sub(r" \1 ", formula).lower()
    if not re.fullmatch(r"[a-z\s,;()]+", text):
        return []
    return ["".join(re.findall("[a-z]", part)) for part in re.split(r",? (?:and|or) |[,;]", text)]


def bases(formula: str) -> set[str]:
    return set(re.findall(r"\d\}?_[{( ]*(\w+)", formula))


def substance(text: str) -> str:
    return "".join(SUBSTANCE.findall(text))


def without_echo(reply: str, question: str) -> str:
    """A formula or a number that goes on past the copy is kept whole."""
    places = [found.start() for found in SUBSTANCE.finditer(reply)]
    # The one capital whose small form is two characters would shift the places.
    said, asked = ("".join(char.lower()[0] for char in substance(text)) for text in (reply, question))
    sentences = [reply, *SENTENCE_END.split(f"{question}. {reply}")]
    clauses = [clause for sentence in sentences for clause in (sentence, *sentence.split(":"))]
    phrases = {substance(clause).lower() for clause in clauses if PHRASE.search(clause)}
    passages = {asked, *(phrase for phrase in phrases if len(phrase) >= COPIED_PHRASE_CHARS)}
    passages |= {said[start : start + COPIED_RUN_CHARS] for start in range(len(said) - COPIED_RUN_CHARS + 1)}
    copied = {
        place
        for passage in passages
        if passage and passage in asked
        for found in re.finditer(re.escape(passage), said)
        for place in range(places[found.start()], places[found.end() - 1] + 1)
    }
    own = set(places) - copied

    def unless_copied(piece: re.Match[str]) -> str:
        span = range(*piece.span())
        return " " if own.isdisjoint(span) and not copied.isdisjoint(span) else piece[0]

    return NUMBERING.sub("", FORMULA_NUMBER_OR_SIGN.sub(unless_copied, reply)) if copied else reply


def with_plain_operators(text: str) -> str:
    for pattern, plain in SYNONYMS.items():
        text = re.sub(pattern, plain, text)
    return NO_PART_OF_A_VALUE.sub("", text)


def operands(formula: str) -> tuple[str, ...]:
    """Two formulas of one value that have the same operands differ only in spelling."""
    found = OPERAND.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", formula))
    return tuple(sorted(str(Decimal(item).normalize()) if item[-1].isdigit() else item for item in found))


def with_sides(formulas: list[str]) -> set[tuple[str, ...]]:
    return {operands(part) for formula in formulas for part in (formula, *formula.split("="))}


def is_the_questions_own(truth: str, answer: str, question: str) -> bool:
    """For an answer that has the label's value."""
    truth, answer = (with_plain_operators(without_unit(formula)) for formula in (truth, answer))
    question = with_plain_numbers(question)
    prose = with_plain_operators(question)
    # An equation is read by its last side, unless the library would solve it to compare it with the label.
    given = answer.rpartition("=")[2]
    if "=" in truth and not re.match(r" *[a-zA-Z] *=", answer):
        given = answer
    lone = LONE_NUMBER.fullmatch(given)
    if lone and (not lone[1] or gcd(int(lone[1]), int(lone[2])) == 1):
        # A story may hold its own result by chance, so a number counts only where it is what was asked for.
        posed = [PROSE.split(rest)[0] for rest in ASKS_FOR.split(prose)[1:]]
    else:
        posed = PROSE.split(prose) + [with_plain_operators("".join(piece)) for piece in SET_OFF.findall(question)]
    spellings = {operands(given), operands(IDLE_STEP.sub("", given))}
    return operands(given) not in with_sides([truth]) and bool(spellings & with_sides(posed) - {()})
