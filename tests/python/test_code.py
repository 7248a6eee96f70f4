"""The rules of `--domain code`, on the real sandbox."""

import runpy
from pathlib import Path

import pytest
import stretch

TASK = runpy.run_path(str(Path(__file__).parents[2] / "trainer/domains/src/code/task.py"))


def posed(code, find="output"):
    return TASK["validate"]({"find": find}, code.removeprefix("def f(") + "\n```\nThat is my puzzle.")


def test_the_truth_is_what_the_call_returns_and_the_learner_sees_no_hint():
    question = posed(
        "def f(s, n):\n    'bb'\n    print('x')  # gives 'bb'\n    return s[1] * n\n\nprint(f('ab', 2))  # 'bb'"
    )
    assert (question["input"], question["output"]) == ("'ab', 2", "'bb'")
    assert "bb" not in str(TASK["learner_prompt"](question))


@pytest.mark.parametrize("form", ["Here is `f` (easy):\n```Python\n{}\n```\nEnjoy.", "```\n{}", "{}"])
def test_an_endpoints_whole_reply_is_read(form):
    text = form.format("import re\ndef f(input):\n    return re.sub('(a)', r'\\1b', input)\nf('a')")
    assert TASK["validate"]({"find": "Output"}, text)["output"] == "'ab'"


def test_a_context_must_name_its_kind():
    with pytest.raises(ValueError, match="must be output or input"):
        TASK["scaffolder_prompt"]({"subject": "a", "technique": "b", "find": "both"}, [])


@pytest.mark.parametrize(
    ("body", "call", "why"),
    [
        ("import random; return random.randint(0, 1)", "f(1)", "may import only"),
        ("return __import__('os').getpid() % 2", "f(1)", "it uses __import__"),
        ("return id(x) % 2", "f(1)", "'id' is not defined"),
        ("import re; return re.enum.bltns.hash(x)", "f('a')", "no attribute 'enum'"),
        ("from collections import _sys; return _sys.version", "f(1)", "cannot import"),
        ("return list(set(x))[1]", "f(['ab', 'cd', 'ef'])", "order of a set"),
        ("return [list(s) for s in map(set, x)]", "f(['abcde'])", "order of a set"),
        ("d = dict.fromkeys(x).keys(); d -= {'a'}; return list(d)", "f('abcdef')", "order of a set"),
        ("return list(set(x))[0]", "f('ab')", "order of a set"),
        ("return ({'a', 'b'} | {x}).pop()", "f('a')", "order of a set"),
        ("return list(x)", "f({'a', 'b'})", "order of a set"),
        ("return str(f)", "f(1)", "address"),
        ("return f", "f(1)", "not a literal"),
        ("return 'a' * 999", "f(1)", "longer than"),
        ("return x / 0", "f(1)", "ZeroDivisionError"),
        ("print(x)", "f(1)", "returns nothing"),
        ("return x", "f(f(1))", "not a literal"),
        ("return x", "", "does not call f"),
        ("return (", "f(1)", "not Python"),
    ],
)
def test_a_question_without_one_answer_that_can_be_worked_out_is_invalid(body, call, why):
    with pytest.raises(stretch.Invalid, match=why):
        posed(f"def f(x):\n    {body}\n{call}")


def test_a_set_whose_order_does_not_matter_is_valid():
    assert posed("def f(x):\n    return sorted(set(x) - {'a'})\nf('cab')")["output"] == "['b', 'c']"


@pytest.mark.parametrize(
    ("find", "text", "reward"),
    [
        ("output", "It doubles.\n**Answer:** `[2, 4]`", 1),
        ("output", "Answer: [1]\nNo, wait.\nAnswer:\n```python\n[2,4]\n```", 1),
        ("output", "**Final answer**: $\\boxed{[2, 4]}$.", 1),
        ("output", "ANSWER: ```[2,\n 4]```", 1),
        ("output", "Answer: f([1, 2]) = [2, 4]", 1),
        ("input", "Answer: f([1, 2]) = [2, 4]", 1),
        ("input", "Answer: f([7]) = [2, 4]", 0),
        ("output", "Answer: (2, 4)", 0),
        ("output", "Answer: f([1, 2])", 0),
        ("output", "Answer: [2, 4] or [1, 2]", 0),
        ("output", "[2, 4]", 0),
        ("output", "Answer: " + "[" * 250, 0),
        ("input", "Answer: f((1, 2))", 1),
        ("input", "Answer: f([2, 4])", 0),
        ("input", "Answer: [1, 2]", 1),
        ("input", "Answer: [2, 4]", 0),
        ("input", "Answer: f([9]) and [2, 4]", 0),
        ("input", "Answer: f([exit(print('[\"[2, 4]\", true]'))])", 0),
    ],
)
def test_only_a_right_literal_is_paid(find, text, reward):
    question = posed("def f(xs):\n    return [2 * x for x in xs]\nf([1, 2])", find)
    assert TASK["grade"](question, text)["reward"] == reward
