"""Calls the functions of a domain file, and checks what they return.

Contexts and questions travel as JSON text that the host never reads, so that an integer of any size stays exact.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import json
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stretch_blame import is_machine_fault
from stretch_calls import settled
from stretch_host import Invalid, Json, WrongReturnError, require
from stretch_rewards import as_batch, as_reason, as_reward
from stretch_tools import Toolbox

ROLES = ("system", "user", "assistant")
GRADERS = ("grade", "grade_batch", "respond")
POSERS = ("validate", "random_question", "bare_question")
# A function gets these by name, if it has them.
OPTIONAL_ARGUMENTS = ("kind", "past", "seed", "level")
SIGNATURES = {
    "scaffolder_prompt": ("context",),
    "validate": ("context", "text"),
    "as_context": ("question",),
    "scaffolder_reward": ("question", "p", "attempts"),
}
GIVEN_BY_NAME = {"scaffolder_prompt": ("past", "seed"), "validate": ("past", "seed"), "scaffolder_reward": ("past",)}


def packed(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        raise WrongReturnError(f"it must return values that JSON can hold, not {value!r:.200}") from None


def as_chat(value: Any) -> Json:
    def is_message(item: Any) -> bool:
        return isinstance(item, dict) and item.get("role") in ROLES and isinstance(item.get("content"), str)

    is_chat = isinstance(value, (list, tuple)) and len(value) > 0 and all(map(is_message, value))
    require(is_chat, value, 'a list of messages such as {"role": "user", "content": "text"}')
    return [{"role": item["role"], "content": item["content"]} for item in value]


def as_question(value: Any) -> str | None:
    return None if value is None or value is False else packed(value)


def as_list(value: Any) -> list[str]:
    require(not hasattr(value, "columns"), type(value), 'a list, such as frame.to_dict("records")')
    require(hasattr(value, "__iter__") and not isinstance(value, (str, dict)), value, "a list")
    return [packed(item) for item in value]


def as_demonstration(value: Any) -> Json:
    if value is None:
        return None
    is_texts = isinstance(value, (list, tuple)) and len(value) > 1 and all(isinstance(text, str) for text in value)
    require(is_texts, value, "the Scaffolder's text and then the Learner's, or None")
    return value


def as_kinds(value: Any) -> list[str]:
    is_names = isinstance(value, (list, tuple, dict)) and all(isinstance(name, str) for name in value)
    require(is_names, value, "a list of names")
    return list(dict.fromkeys(value))


def as_solution(value: Any) -> Json:
    require(value is None or isinstance(value, str), value, "the Learner's text, or None")
    return value


def as_answer(value: Any) -> str | None:
    return None if value is None else packed(value)


RETURNS: dict[str, Callable[[Any], Json]] = {
    "contexts": as_list,
    "heldout": as_list,
    "scaffolder_prompt": as_chat,
    "learner_prompt": as_chat,
    "validate": as_question,
    "random_question": as_question,
    "demonstration": as_demonstration,
    "question_kinds": as_kinds,
    "as_context": as_question,
    "scaffolder_reward": as_reward,
    "bare_question": as_question,
    "author_solution": as_solution,
    "final_answer": as_answer,
}


def optional_arguments(function: Callable[..., Any]) -> list[str]:
    with contextlib.suppress(ValueError):
        return [name for name in inspect.signature(function).parameters if name in OPTIONAL_ARGUMENTS]
    return []


def check_signature(name: str, function: Callable[..., Any]) -> None:
    """Otherwise every call would fail, and count against the model's text."""
    named = dict.fromkeys(set(optional_arguments(function)) & set(GIVEN_BY_NAME.get(name, ())))
    try:
        with contextlib.suppress(ValueError):
            inspect.signature(function).bind(*SIGNATURES[name], **named)
    except TypeError as error:
        raise WrongReturnError(f"{name}() is called as {name}({', '.join(SIGNATURES[name])}): {error}") from None


def toolbox_of(learner_tools: Any, timeout_seconds: float) -> Toolbox:
    tools = learner_tools() if callable(learner_tools) else None
    if not isinstance(tools, (list, tuple)) or not tools or not all(map(inspect.isroutine, tools)):
        raise WrongReturnError("learner_tools() must be a function that returns a list of one or more functions")
    by_name = {tool.__name__: tool for tool in tools}
    if len(by_name) < len(tools):
        raise WrongReturnError("learner_tools() returns two functions with the same name")
    return Toolbox(by_name, timeout_seconds)


class DomainFile:
    def __init__(self, module: ModuleType, timeout_seconds: float) -> None:
        found = {name: getattr(module, name, None) for name in (*RETURNS, *GRADERS, "learner_tools")}
        self.functions = {name: function for name, function in found.items() if callable(function)}
        for name in filter(self.functions.__contains__, SIGNATURES):
            check_signature(name, self.functions[name])
        if hasattr(module, "heldout") and "heldout" not in self.functions:
            print("warning: `heldout` is not a function, so it is not used")
        self.grades_concurrently = inspect.iscoroutinefunction(found["grade"]) and "grade_batch" not in self.functions
        if hasattr(module, "learner_tools"):
            self.toolbox = toolbox_of(module.learner_tools, timeout_seconds)

    def describe(self) -> Json:
        taken = [f"{name}({own})" for name, function in self.functions.items() for own in optional_arguments(function)]
        return [*self.functions, *taken, *(["grade_batch"] if self.grades_concurrently else [])]

    def call(self, name: str, arguments: list[Any], named: dict[str, Any]) -> Json:
        if name == "grade_batch" and self.grades_concurrently:
            return self.grade_concurrently(*arguments)
        if name not in self.functions:
            return self.toolbox.call(name, arguments)
        if "past" in named:
            named["past"] = json.loads(named["past"])
        try:
            [value] = settled([self.functions[name](*arguments, **named)])
        except Invalid as why:
            if name not in POSERS:
                raise
            return {"invalid": as_reason(why)}
        if name == "grade_batch":
            return [as_reward(item) for item in as_batch(value, len(arguments[0]))]
        if name == "respond" and isinstance(value, str):
            return value
        return as_reward(value) if name in GRADERS else RETURNS[name](value)

    def grade_concurrently(self, questions: list[Any], texts: list[str]) -> list[Json]:
        """A call that fails earns 0, unless the network or the machine is to blame."""
        failures: list[str] = []

        async def grade(question: Any, text: str) -> Json:
            try:
                return as_reward(await self.functions["grade"](question, text))
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                failures.append(repr(error))
                unscored = as_reward({"reason": f"grade() failed: {error!r}"})
                return unscored if is_machine_fault(error) else unscored | {"total": 0, "failed": True}

        rewards = settled(map(grade, questions, texts))
        if failures:
            print(f"warning: grade() failed for {len(failures)} of {len(texts)} attempts: {failures[0]:.200}")
        return rewards
