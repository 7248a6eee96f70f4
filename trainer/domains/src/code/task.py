"""`--domain code`: the Scaffolder writes a function and a call, and the sandbox says what that call returns.

The Learner predicts the output, or finds an input that gives it. This is a domain file: docs/code.md has its rules.
"""

from __future__ import annotations

import ast
import contextlib
import json
import random
import re
import zlib
from typing import Any

import stretch

Chat = list[dict[str, str]]
Question = dict[str, str]

MAX_PROGRAM_CHARS = 4000
MAX_VALUE_CHARS = 300
MODULES = ("bisect", "collections", "functools", "heapq", "itertools", "math", "re", "string")
KINDS = ("output", "input")
# One that follows a quotation mark is a part of a string.
LABEL = re.compile(r"""(?<!["'])\banswer\**:""", re.IGNORECASE)
SHOWN_PAST = 3
TEST_SIZE = 600

SUBJECTS = ("a list of whole numbers", "a string", "two whole numbers", "a list of words", "a dictionary", "a grid")
TECHNIQUES = ("a for loop", "a while loop", "slicing", "sorting", "counting", "recursion", "a stack", "conditions")

# It runs in the sandbox. Two more runs walk each set in other orders, which shows whether the output rests on that.
RUNNER = """
import ast, builtins, contextlib, io, json, sys, types

# What these give does not follow from the program's text.
BARRED = "breakpoint compile dir eval exec getattr globals hash help id input locals open setattr vars".split()

def public_part(*request):
    module = vars(__import__(*request))
    is_public = lambda name: name[0] != "_" and not isinstance(module[name], types.ModuleType)
    return types.SimpleNamespace(**{name: module[name] for name in filter(is_public, module)})

def reordered(kind, order):
    walk = lambda self: iter(order(list(kind.__iter__(self))))
    pop = lambda self: (first := next(iter(self)), self.remove(first))[0]
    return type(kind.__name__, (kind,), {"__iter__": walk, "pop": pop})

class ReorderSets(ast.NodeTransformer):
    def wrap(self, node):
        return ast.Call(ast.Name("_reorder", ast.Load()), [self.generic_visit(node)], [])
    visit_Set = visit_SetComp = visit_BinOp = visit_Call = wrap
    def visit_AugAssign(self, node):
        name = getattr(node.target, "id", None)
        return [self.generic_visit(node), *(ast.parse(f"{name} = _reorder({name})").body if name else [])]

def run(tree, **more):
    allowed = {name: value for name, value in vars(builtins).items() if name not in BARRED}
    names = {"__builtins__": {**allowed, "__import__": public_part, **more}, "__name__": "program"}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(compile(ast.fix_missing_locations(tree), "program.py", "exec"), names)
    return names["_output"]

def run_in(order):
    kinds = {kind: reordered(kind, order) for kind in (set, frozenset)}
    reorder = lambda value: kinds[type(value)](value) if type(value) in kinds else value
    return run(ReorderSets().visit(ast.parse(source)), _reorder=reorder, set=kinds[set], frozenset=kinds[frozenset])

source = sys.stdin.read()
output = run(ast.parse(source))
orders = (lambda items: items[::-1], lambda items: items[1:] + items[:1])
print(json.dumps([repr(output), all(output == run_in(order) for order in orders)]))
"""


def parsed(text: str, what: str) -> ast.Module:
    if len(text) > MAX_PROGRAM_CHARS:
        raise stretch.Invalid(f"{what} is longer than {MAX_PROGRAM_CHARS} characters")
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise stretch.Invalid(f"{what} is not Python") from None


def literal(text: str, what: str) -> Any:
    """Nothing is run, so the Learner cannot answer with a call of f."""
    if len(text) > MAX_VALUE_CHARS:
        raise stretch.Invalid(f"{what} is longer than {MAX_VALUE_CHARS} characters")
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise stretch.Invalid(f"{what} is not a literal") from None


def check_determined(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            if not set(modules) <= set(MODULES):
                raise stretch.Invalid(f"it may import only {', '.join(MODULES)}")
        if isinstance(node, ast.Name) and node.id.startswith("__"):
            raise stretch.Invalid(f"it uses {node.id}")
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            raise stretch.Invalid(f"it uses {node.attr}")


def output_of(program: str, arguments: str) -> str:
    """`arguments` is what stands between the call's brackets."""
    literal(f"[{arguments}]", "the input")
    ran = stretch.run_python(RUNNER, stdin=f"{program}\n_output = f(*[{arguments}])")
    if not ran.ok:
        raise stretch.Invalid(ran.error)
    output, is_determined = json.loads(ran.output)
    literal(output, "the output")
    if not is_determined or " at 0x" in output:
        raise stretch.Invalid("its output depends on the order of a set, or on an address")
    return str(output)


def call_of_f(statement: ast.stmt) -> ast.Call | None:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return next((call for call in calls if isinstance(call.func, ast.Name) and call.func.id == "f"), None)


def arguments_of(call: ast.Call) -> str:
    if call.keywords or not call.args:
        raise stretch.Invalid("f must be called with one or more arguments, and none by name")
    return ", ".join(map(ast.unparse, call.args))


class WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Pass() if isinstance(node.value, ast.Constant) else node


def split(code: str) -> tuple[str, str]:
    """The program up to the first call of f, and that call's arguments. Its prose could give the answer away."""
    tree = parsed(code, "the program")
    for place, statement in enumerate(tree.body):
        call = None if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) else call_of_f(statement)
        if call:
            program = ast.Module(tree.body[:place], [])
            check_determined(program)
            return ast.unparse(WithoutDocstrings().visit(program)), arguments_of(call)
    raise stretch.Invalid("it does not call f")


def posed(kind: str, program: str, arguments: str) -> Question:
    output = output_of(program, arguments)
    if output == "None":
        raise stretch.Invalid("f returns nothing")
    return {"kind": kind, "program": program, "input": arguments, "output": output}


def contexts() -> list[dict[str, str]]:
    """`find` is what the Learner is asked for."""
    return [
        {"subject": subject, "technique": technique, "find": find}
        for subject in SUBJECTS
        for technique in TECHNIQUES
        for find in KINDS
    ]


def kind_of(context: dict[str, str]) -> str:
    kind = context["find"].strip().lower()
    if kind not in KINDS:
        raise ValueError(f"`find` must be output or input, in {context}")
    return kind


def as_code(question: Question) -> str:
    return f"{question['program']}\nf({question['input']})"


def scaffolder_prompt(context: dict[str, str], past: list[dict[str, Any]]) -> Chat:
    kind_of(context)
    rules = (
        "You write puzzles about Python for a student who should solve about half of them. "
        "A puzzle is a function f that returns a short value, and then one call of f with literal arguments. "
        "It uses no randomness and reads nothing. Reply with one code block, and nothing else."
    )
    shown = [
        f"The student solved this in {entry['p']:.0%} of the attempts:\n```python\n{as_code(entry['question'])}\n```"
        for entry in random.sample(past, min(SHOWN_PAST, len(past)))
    ]
    example = f"A puzzle looks like this:\n```python\n{as_code(generated(random.Random(0), steps=1))}\n```"
    request = f"Write a new puzzle whose function takes {context['subject']}, and uses {context['technique']}."
    return [
        {"role": "system", "content": rules},
        {"role": "user", "content": "\n\n".join([*(shown or [example]), request])},
        {"role": "assistant", "content": "```python\ndef f("},
    ]


def code_in(text: str) -> str:
    """A local model goes on from the start that it was given, and an endpoint writes all of it."""
    continued = "def f(" + text.partition("```")[0]
    with contextlib.suppress(stretch.Invalid):
        parsed(continued, "the program")
        return continued
    block = re.search(r"```\w*[ \t]*\n(.*?)(```|\Z)", text, re.DOTALL)
    whole = block[1] if block else text
    return whole if "def f(" in whole else continued


def validate(context: dict[str, str], text: str) -> Question:
    return posed(kind_of(context), *split(code_in(text)))


def learner_prompt(question: Question) -> Chat:
    if question["kind"] == "input":
        request = f"Find arguments for which f returns {question['output']}."
        form = 'the call, with literal arguments, as in "Answer: f([1, 2])"'
    else:
        request = f"What does f({question['input']}) return?"
        form = 'the value, as a Python literal, as in "Answer: [1, 2]"'
    return [
        {"role": "system", "content": f"Work the puzzle out. End with a line that has {form}."},
        {"role": "user", "content": f"```python\n{question['program']}\n```\n{request}"},
    ]


def stated_answer(text: str) -> str:
    """What follows the last label, without the marks of Markdown and LaTeX that models put around it."""
    labels = list(LABEL.finditer(text))
    if not labels:
        raise stretch.Invalid("it has no line with Answer:")
    rest = text[labels[-1].end() :].lstrip("* \t\n")
    block = re.match(r"```(?:\w*\n)?(.*?)```", rest, re.DOTALL)
    answer = (block[1] if block else rest.partition("\n")[0]).strip().removesuffix(".").strip("*`$ ")
    boxed = re.fullmatch(r"\\boxed\{(.*)\}", answer)
    return boxed[1] if boxed else answer


def outcome_of(question: Question, answer: str) -> str:
    """The output that the answer stands for. It may state both sides, as in `f(2) = 4`."""
    sides = re.fullmatch(r"(f\(.*?\))\s*==?\s*(.+)", answer[: 3 * MAX_VALUE_CHARS], re.DOTALL)
    if question["kind"] != "input":
        return sides[2] if sides else answer
    # Models often give the arguments alone.
    whole_call = answer if answer.startswith("f(") else f"f({answer})"
    statements = parsed(sides[1] if sides else whole_call, "the answer").body
    call = call_of_f(statements[0]) if len(statements) == 1 else None
    if not call or ast.unparse(statements[0]) != ast.unparse(call):
        raise stretch.Invalid("the answer is not one call of f")
    return output_of(question["program"], arguments_of(call))


def grade(question: Question, text: str) -> dict[str, Any]:
    try:
        outcome = outcome_of(question, stated_answer(text))
        is_right = literal(outcome, "the answer") == ast.literal_eval(question["output"])
    except stretch.Invalid as why:
        return {"reward": 0, "reason": str(why)}
    return {"reward": int(is_right), "reason": "right" if is_right else f"{outcome} is not {question['output']}"}


STEPS = (
    "xs = [x + {n} for x in xs]",
    "xs = [x * {n} for x in xs]",
    "xs = [x % {n} for x in xs]",
    "xs = [x for x in xs if x > {n}]",
    "xs = [x + i for i, x in enumerate(xs)]",
    "xs = xs + [sum(xs)]",
    "xs = xs[1:] + xs[:1]",
    "xs = xs[::-1]",
    "xs = [{n}] + xs",
    "xs = sorted(xs)",
)
MAX_STEPS = 6


def generated(source: random.Random, steps: int) -> Question:
    """It has no output yet."""
    lines = [source.choice(STEPS).format(n=source.randint(2, 5)) for _ in range(steps)]
    numbers = [source.randint(0, 9) for _ in range(source.randint(3, 5))]
    return {"program": "\n    ".join(["def f(xs):", *lines, "return xs"]), "input": str(numbers)}


def drawn(seed: int, steps: int, is_test: bool) -> Question:
    """A program with its input belongs to the test or to training, and never to both."""
    source = random.Random(seed)
    while True:
        question = generated(source, steps)
        if (zlib.crc32(as_code(question).encode()) % 4 == 0) == is_test:
            # The program is our own, so it needs no sandbox.
            names: dict[str, Any] = {}
            exec(question["program"], names)
            return {"kind": "output", **question, "output": repr(names["f"](json.loads(question["input"])))}


def random_question(context: dict[str, str], seed: int) -> Question:
    return drawn(seed, steps=1 + seed % MAX_STEPS, is_test=False) | {"kind": kind_of(context)}


def heldout() -> list[Question]:
    return [drawn(index, steps=1 + index % MAX_STEPS, is_test=True) for index in range(TEST_SIZE)]


def demonstration(context: dict[str, str], seed: int) -> list[str]:
    question = random_question(context, seed)
    answer = f"f({question['input']})" if kind_of(context) == "input" else question["output"]
    return [as_code(question).removeprefix("def f(") + "\n```", f"Answer: {answer}"]
