"""Follow a chain of links from its first. To `ab,cd,bc` the answer is `abcd`.

A question is invalid unless its links make one chain. Dots may stand anywhere and mean nothing, so they make a
question hard without teaching anything: the test has none. A chain that the Learner has mastered
comes back as a context, and the Scaffolder adds links to its end.
"""

import itertools
import random
import string

Question = dict[str, str]
Chat = list[dict[str, str]]

# R and W name the two roles.
LETTERS = string.ascii_lowercase + "ABCDEFGHIJKLMNOPQSTUVX"
ALPHABET = LETTERS + ",."
TESTED_LENGTHS = range(3, 43)
TEST_SIZE = 600
WINDOW = 4
PRETRAINING_STEPS = 3000


def posed(text: str) -> Question:
    return {"text": text, "kind": f"{text.count(',') + 1:02} links"}


def solution(text: str) -> str | None:
    """None for an invalid question."""
    links = text.replace(".", "").split(",")
    if not all(len(link) == 2 and set(link) <= set(LETTERS) for link in links):
        return None
    following = {link[0]: link[1] for link in links}
    path = links[0][0]
    while path[-1] in following and following[path[-1]] not in path:
        path += following[path[-1]]
    return path if len(path) == len(links) + 1 else None


def drawn(source: random.Random, length: int) -> str:
    first, *rest = map("".join, itertools.pairwise(source.sample(LETTERS, length + 1)))
    source.shuffle(rest)
    return ",".join([first, *rest])


def first_question(source: random.Random) -> str:
    """For pretraining. Each further link is less likely, and a few questions have dots."""
    length = source.randint(2, 3)
    while length < 7 and source.random() < 0.4:
        length += 1
    text = drawn(source, length)
    return text[0] + "".join("." * (source.random() < 0.02) + character for character in text[1:])


def contexts() -> list[str]:
    """A question's first letter."""
    return list(LETTERS)


def as_context(question: Question) -> str:
    return question["text"]


def last_letter(context: str) -> str:
    return (solution(context) or context)[-1]


def scaffolder_prompt(context: str) -> Chat:
    return [{"role": "system", "content": "W"}, {"role": "user", "content": last_letter(context)}]


def validate(context: str, text: str) -> Question | None:
    chain = last_letter(context) + text
    if len(context) > 1 and solution(chain):
        # New links that always came last would give their order away.
        first, *rest = f"{context},{chain}".split(",")
        random.shuffle(rest)
        chain = ",".join([first, *rest])
    return posed(chain) if solution(chain) else None


def learner_prompt(question: Question) -> Chat:
    return [{"role": "system", "content": "R"}, {"role": "user", "content": question["text"]}]


def grade_batch(questions: list[Question], texts: list[str]) -> list[float]:
    return [float(text == solution(question["text"])) for question, text in zip(questions, texts, strict=True)]


def random_question(_context: str, seed: int, level: int | None = None) -> Question:
    """A level has a window of lengths."""
    lengths = TESTED_LENGTHS if level is None else TESTED_LENGTHS[: level + WINDOW][-WINDOW:]
    source = random.Random(seed)
    return posed(drawn(source, source.choice(lengths)))


def heldout() -> list[Question]:
    source = random.Random("test")
    return [posed(drawn(source, length)) for length in itertools.islice(itertools.cycle(TESTED_LENGTHS), TEST_SIZE)]
