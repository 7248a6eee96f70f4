"""Calls reward functions as TRL does."""

from __future__ import annotations

import json
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from stretch_host import Json, WrongReturnError, call_by_name, settled
from stretch_rewards import as_batch, as_reason, as_reward
from stretch_tools import Toolbox


def find(module: ModuleType, name: str) -> Callable[..., Any]:
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise WrongReturnError(f"it has no function `{name}`, only: {', '.join(own) or 'none'}")
    return found


class Plain:
    def __init__(self, module: ModuleType, names: Json) -> None:
        self.rewards = {name: find(module, name) for name in names["rewards"]}
        self.toolbox = Toolbox({name: find(module, name) for name in names["tools"]})

    def describe(self) -> Json:
        return {"has_environment": self.toolbox.environment_class is not None}

    def call(self, name: str, arguments: list[Any], _: dict[str, Any]) -> Json:
        return self.score(*arguments) if name == "score" else self.toolbox.call(name, arguments)

    def offered(self, episodes: list[Json]) -> dict[str, Any]:
        rows = [json.loads(episode["row"]) for episode in episodes]
        columns = dict.fromkeys(column for row in rows for column in row)
        offered = {column: [row.get(column) for row in rows] for column in columns}
        offered["prompts"] = offered.pop("prompt")
        offered["completions"] = [episode["completion"] for episode in episodes]
        offered["completion_ids"] = [episode["ids"] for episode in episodes]
        if self.toolbox.environment_class:
            offered["environments"] = [self.toolbox.environment(episode) for episode in episodes]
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
        self.toolbox.environments.clear()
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
