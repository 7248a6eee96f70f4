"""Calls reward functions as TRL does, and keeps each episode's environment until it is scored."""

from __future__ import annotations

import inspect
import json
import random
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from stretch_host import Json, WrongReturnError, settled
from stretch_rewards import as_batch, as_reason, as_reward
from stretch_tools import Tool, methods_of, results_of, schema_of


def find(module: ModuleType, name: str) -> Callable[..., Any]:
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise WrongReturnError(f"it has no function `{name}`, only: {', '.join(own) or 'none'}")
    return found


def call_by_name(name: str, function: Callable[..., Any], offered: dict[str, Any]) -> Any:
    """With all that is offered, or with those that it names."""
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic and parameter.name not in offered:
            raise WrongReturnError(f"{name}() needs the column `{parameter.name}`; there are: {', '.join(offered)}")
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return function(**offered)
    return function(
        **{parameter.name: offered[parameter.name] for parameter in parameters if parameter.name in offered}
    )


class Plain:
    def __init__(self, module: ModuleType, names: Json) -> None:
        self.rewards = {name: find(module, name) for name in names["rewards"]}
        tools = {name: find(module, name) for name in names["tools"]}
        classes = [tool for tool in tools.values() if inspect.isclass(tool)]
        if len(classes) > 1:
            raise WrongReturnError("only one of the tools may be a class")
        self.environment_class = classes[0] if classes else None
        self.functions = {name: tool for name, tool in tools.items() if tool not in classes}
        self.environments: dict[int, Any] = {}

    def describe(self) -> Json:
        tools = self.tools(self.environment_class() if self.environment_class else None)
        schemas = [schema_of(name, tool) for name, tool in tools.items()]
        return {"schemas": schemas, "has_environment": self.environment_class is not None}

    def call(self, name: str, arguments: list[Any], _: dict[str, Any]) -> Json:
        methods: dict[str, Callable[..., Json]] = {"observe": self.observe, "run_tools": self.run, "score": self.score}
        return methods[name](*arguments)

    def tools(self, environment: Any) -> dict[str, Tool]:
        return self.functions | methods_of(environment)

    def start(self, row: Json) -> tuple[Any, str]:
        """An environment, and what it adds to the prompt. Each episode of a row starts alike."""
        environment = self.environment_class() if self.environment_class else None
        reset = getattr(environment, "reset", None)
        if reset is None:
            return environment, ""
        state = random.getstate()
        random.seed(json.dumps(row))
        [observation] = settled([call_by_name("reset", reset, row)])
        random.setstate(state)
        return environment, str(observation or "")

    def observe(self, row: Json) -> str:
        return self.start(row)[1]

    def environment(self, episode: Json) -> Any:
        if episode["id"] not in self.environments:
            self.environments[episode["id"]], _ = self.start(json.loads(episode["row"]))
        return self.environments[episode["id"]]

    def run(self, episodes: list[Json]) -> Json:
        return settled(results_of(self.tools(self.environment(episode)), episode["calls"]) for episode in episodes)

    def offered(self, episodes: list[Json]) -> dict[str, Any]:
        rows = [json.loads(episode["row"]) for episode in episodes]
        columns = dict.fromkeys(column for row in rows for column in row)
        offered = {column: [row.get(column) for row in rows] for column in columns}
        offered["prompts"] = offered.pop("prompt")
        offered["completions"] = [episode["completion"] for episode in episodes]
        offered["completion_ids"] = [episode["ids"] for episode in episodes]
        if self.environment_class:
            offered["environments"] = [self.environment(episode) for episode in episodes]
        return offered

    def score(self, episodes: list[Json], steps_done: int, steps: int) -> Json:
        parts: list[dict[str, float]] = [{} for _ in episodes]
        reasons: list[list[str]] = [[] for _ in episodes]

        def log_extra(column: str, values: list[Any]) -> None:
            for own, value in zip(reasons, values, strict=False):
                own.append(f"{column}: {value}")

        offered = self.offered(episodes) | {
            "trainer_state": SimpleNamespace(global_step=steps_done, max_steps=steps),
            "log_extra": log_extra,
            "log_metric": lambda name, value: None,
        }
        self.environments.clear()
        results = settled(call_by_name(name, function, offered) for name, function in self.rewards.items())
        for name, result in zip(self.rewards, results, strict=True):
            for own_parts, own_reasons, reward in zip(
                parts, reasons, checked(name, result, len(episodes)), strict=True
            ):
                own_parts.update({f"{name}/{part}": value for part, value in reward["parts"].items()})
                own_parts.update({} if reward["total"] is None else {name: reward["total"]})
                own_reasons.extend(filter(None, [reward["reason"]]))
        return [
            {"parts": own, "reason": as_reason("; ".join(why) or None)} for own, why in zip(parts, reasons, strict=True)
        ]


def checked(name: str, result: Any, count: int) -> list[Json]:
    try:
        return [as_reward(item) for item in as_batch(result, count)]
    except WrongReturnError as error:
        raise WrongReturnError(f"{name}(): {error}") from None
