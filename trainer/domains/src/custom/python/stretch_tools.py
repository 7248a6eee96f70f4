"""A user's functions as tools: their schemas, and the results of calls."""

from __future__ import annotations

import asyncio
import inspect
import json
import random
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from stretch_host import (
    Json,
    UnscoredError,
    WrongReturnError,
    awaited,
    call_by_name,
    event_loop,
    seed_from,
    settled,
    with_own_randomness,
)

Tool = Callable[..., Any]
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
SECTION = re.compile(r"^(?:Args|Returns|Raises):$", re.MULTILINE)
MAX_RESULT_CHARS = 100_000


def type_schema(hint: Any) -> Json:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        choices = [type_schema(choice) for choice in arguments if choice is not type(None)]
        schema = choices[0] if len(choices) == 1 else {"anyOf": choices}
        return schema | ({"nullable": True} if type(None) in arguments else {})
    if origin is typing.Literal:
        return type_schema(type(arguments[0])) | {"enum": list(arguments)}
    if origin is list and arguments:
        return {"type": "array", "items": type_schema(arguments[0])}
    return {"type": TYPES.get(origin or hint, "object")}


def argument_descriptions(doc: str) -> dict[str, str]:
    """From the `Args:` section of a docstring in Google's style."""
    section = SECTION.split(doc.partition("Args:\n")[2])[0]
    entries = re.split(r"^\s*(\w+)(?: \(.*?\))?:", section, flags=re.MULTILINE)[1:]
    return {name: " ".join(words.split()) for name, words in zip(entries[::2], entries[1::2], strict=True)}


def schema_of(name: str, tool: Tool) -> Json:
    doc, hints = inspect.getdoc(tool) or "", typing.get_type_hints(tool)
    descriptions = argument_descriptions(doc)
    parameters = inspect.signature(tool).parameters.values()
    properties = {}
    for parameter in parameters:
        if parameter.name not in hints:
            raise WrongReturnError(f"the tool {name}() needs a type annotation for `{parameter.name}`")
        properties[parameter.name] = type_schema(hints[parameter.name])
        if parameter.name in descriptions:
            properties[parameter.name]["description"] = descriptions[parameter.name]
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    arguments = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    description = SECTION.split(doc)[0].strip()
    return {"type": "function", "function": {"name": name, "description": description, "parameters": arguments}}


def methods_of(environment: Any) -> dict[str, Tool]:
    methods = inspect.getmembers(environment, inspect.ismethod)
    return {name: method for name, method in methods if name != "reset" and not name.startswith("_")}


async def result_of(tools: dict[str, Tool], call: Json) -> str:
    """A tool's failure is the policy's to read."""
    if call["name"] not in tools:
        return f"Error: there is no tool named {call['name']!r:.100}"
    try:
        return str(await awaited(tools[call["name"]](**call["arguments"])))[:MAX_RESULT_CHARS]
    except UnscoredError:
        raise
    except Exception as error:
        return f"Error: {error}"[:MAX_RESULT_CHARS]


async def results_of(tools: dict[str, Tool], episode: Json) -> list[str]:
    """One episode's calls are made in order, and what they draw at random does not depend on the others."""
    seed_from(episode)
    return [await result_of(tools, call) for call in episode["calls"]]


class Toolbox:
    """Functions, and at most one class. Each episode has an instance of that until it is scored."""

    def __init__(self, tools: dict[str, Tool]) -> None:
        classes = [tool for tool in tools.values() if inspect.isclass(tool)]
        if len(classes) > 1:
            raise WrongReturnError("only one of the tools may be a class")
        self.environment_class = classes[0] if classes else None
        self.functions = {name: tool for name, tool in tools.items() if tool not in classes}
        self.environments: dict[int, Any] = {}
        self.running: dict[int, asyncio.Task[list[str]]] = {}

    def call(self, name: str, arguments: list[Any]) -> Json:
        if name == "observe":
            return self.start(*arguments)[1]
        return self.run(*arguments) if name == "run_tools" else self.schemas()

    def schemas(self) -> Json:
        tools = self.functions | methods_of(self.environment_class() if self.environment_class else None)
        return [schema_of(name, tool) for name, tool in tools.items()]

    def start(self, row: Json) -> tuple[Any, str]:
        """An environment, and what it adds to the prompt. Each episode of a row starts alike."""
        environment = self.environment_class() if self.environment_class else None
        reset = getattr(environment, "reset", None)
        if reset is None:
            return environment, ""
        state = random.getstate()
        random.seed(json.dumps(row))
        [observation] = settled([with_own_randomness(call_by_name("reset", reset, row))])
        random.setstate(state)
        return environment, str(observation or "")

    def environment(self, episode: Json) -> Any:
        if self.environment_class and episode["id"] not in self.environments:
            self.environments[episode["id"]], _ = self.start(json.loads(episode["row"]))
        return self.environments.get(episode["id"])

    def run(self, episodes: list[Json], poll_seconds: float) -> Json:
        """Starts these episodes' calls. Returns the results of all that have ended, by episode."""
        loop = event_loop()
        for episode in episodes:
            seed_from(episode["id"])
            tools = self.functions | methods_of(self.environment(episode))
            self.running[episode["id"]] = loop.create_task(with_own_randomness(results_of(tools, episode)))
        tasks = self.running.values()
        loop.run_until_complete(asyncio.wait(tasks, timeout=poll_seconds, return_when=asyncio.FIRST_COMPLETED))
        ended = [episode for episode, task in self.running.items() if task.done()]
        return [[episode, self.running.pop(episode).result()] for episode in ended]
