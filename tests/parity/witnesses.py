"""Rewards, tools and an environment that tell what they were given. Both trainers load this file."""

import asyncio
import json
import os


def witness(prompts, trainer_state, log_extra, log_metric, environments=None, **given):
    """Writes a line for each call, with the arguments of each episode."""
    given["prompts"] = prompts
    if environments:
        given["environments"] = [vars(environment) for environment in environments]
    episodes = [dict(zip(given, values, strict=True)) for values in zip(*given.values(), strict=True)]
    with open(os.environ["WITNESS_LOG"], "a") as log:
        print(json.dumps([trainer_state.global_step, trainer_state.max_steps, episodes]), file=log)
    return [0.25] * len(prompts)


async def length(completions, **_):
    return [len(completion) if len(completion) > 1 else None for completion in completions]


def echo(number: int, ratio: float = 1.0, label: str = "", is_sure: bool | None = None) -> str:
    """Shows its arguments, and so their types.

    Args:
        number: A whole number.
        ratio: Any number.
        label: A text.
        is_sure: A truth value.
    """
    return f"{[number, ratio, label, is_sure]} again?"


def towns() -> list[dict[str, int]]:
    """Lists the towns."""
    return [{"Oslo": 1}, {"Tromsø": 2}]


def nothing() -> None:
    """Returns no text."""


def broken() -> str:
    """Raises."""
    raise KeyError("it's gone")


def with_own_loop() -> dict[str, int]:
    """Runs an event loop."""
    return asyncio.run(asyncio.sleep(0, {"slept": 0}))


async def slow() -> tuple[int, int]:
    """Waits."""
    return await asyncio.sleep(0.01, (1, 2))


class Till:
    def __init__(self, rate):
        self.rate = rate
        self.coins = []

    def reset(self, **row):
        self.row = row
        self.coins = []
        return row["task"]

    def insert(self, coin: int) -> list[int]:
        """Takes a coin.

        Args:
            coin: Its value.
        """
        self.coins.append(coin)
        return list(self.coins)

    @property
    def total(self):
        return sum(self.coins)

    def get_reward(self):
        return self.rate * self.total


def make_till():
    return Till(rate=0.5)
