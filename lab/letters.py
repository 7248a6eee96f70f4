"""Say a string of letters backwards. The Scaffolder writes the string, and so chooses how hard it is."""

import itertools
import random
import string

Question = dict[str, str]
Chat = list[dict[str, str]]

ALPHABET = string.ascii_lowercase
TESTED_LENGTHS = range(4, 24)
TEST_SIZE = 600
FIRST_LENGTHS = 4
# A longer answer would not fit in a reply.
MAX_LENGTH = 28
PRETRAINING_STEPS = 1300


def posed(text: str) -> Question:
    return {"text": text, "kind": f"{len(text):02} letters"}


def solution(text: str) -> str:
    return text[::-1]


def drawn(source: random.Random, length: int) -> str:
    return "".join(source.choices(ALPHABET, k=length))


def first_question(source: random.Random) -> str:
    """For pretraining. Each further letter is less likely."""
    length = source.randint(2, 4)
    while length < 12 and source.random() < 0.45:
        length += 1
    return drawn(source, length)


def contexts() -> list[str]:
    """A question's first letter."""
    return list(ALPHABET)


def scaffolder_prompt(context: str) -> Chat:
    return [{"role": "system", "content": "W"}, {"role": "user", "content": context}]


def validate(context: str, text: str) -> Question | None:
    is_valid = 0 < len(text) < MAX_LENGTH and set(text) <= set(ALPHABET)
    return posed(context + text) if is_valid else None


def learner_prompt(question: Question) -> Chat:
    return [{"role": "system", "content": "R"}, {"role": "user", "content": question["text"]}]


def grade_batch(questions: list[Question], texts: list[str]) -> list[float]:
    return [float(text == solution(question["text"])) for question, text in zip(questions, texts, strict=True)]


def random_question(_context: str, seed: int, level: int | None = None) -> Question:
    """Each level adds a length. If the short ones were dropped, the Learner would forget them."""
    lengths = TESTED_LENGTHS if level is None else TESTED_LENGTHS[: FIRST_LENGTHS + level]
    source = random.Random(seed)
    return posed(drawn(source, source.choice(lengths)))


def demonstration(context: str, seed: int) -> list[str]:
    """For `sft-frozen-scaffolder`."""
    text = random_question(context, seed)["text"][1:]
    return [text, solution(context + text)]


def final_answer(_question: Question, text: str) -> str:
    """For the vote of `r-zero`."""
    return text


def heldout() -> list[Question]:
    source = random.Random("test")
    return [posed(drawn(source, length)) for length in itertools.islice(itertools.cycle(TESTED_LENGTHS), TEST_SIZE)]
