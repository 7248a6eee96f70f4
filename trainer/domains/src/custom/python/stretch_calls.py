"""Calls a user's functions, plain or async."""

from __future__ import annotations

import asyncio
import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any

from stretch_host import WrongReturnError
from stretch_randomness import OwnRandomness

Function = Callable[..., Any]


def required_parameters(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [each.name for each in named if each.default is each.empty]


def underlying(function: Function) -> Function:
    """What has the docstring and the annotations of a partial or a decorated function."""
    function = inspect.unwrap(function)
    return underlying(function.func) if isinstance(function, functools.partial) else function


def call_by_name(name: str, function: Function, offered: dict[str, Any]) -> Any:
    """With all that is offered, or with those that it names."""
    for column in required_parameters(function):
        if column not in offered:
            raise WrongReturnError(f"{name}() needs the column `{column}`; there are: {', '.join(offered)}")
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return function(**{column: value for column, value in offered.items() if takes_all or column in parameters})


@functools.cache
def event_loop() -> asyncio.AbstractEventLoop:
    """One for the worker's life, since a user's client may be bound to it."""
    return asyncio.new_event_loop()


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def stepwise(
    value: Awaitable[Any],
    around_step: Callable[[], AbstractContextManager[None]],
    must_pause: Callable[[], bool] = lambda: False,
) -> Coroutine[Any, Any, Any]:
    """Awaits `value`. A step is the work between two of its waits."""

    @types.coroutine
    def steps() -> Generator[Any, None, Any]:
        coroutine = awaited(value)
        future = None
        while True:
            thrown = None
            try:
                yield future
                while must_pause():
                    yield None
            except BaseException as error:
                thrown = error
            try:
                with around_step():
                    future = coroutine.throw(thrown) if thrown else coroutine.send(None)
            except StopIteration as end:
                return end.value

    return awaited(steps())


def with_own_randomness(value: Awaitable[Any]) -> Coroutine[Any, Any, Any]:
    return stepwise(value, OwnRandomness().in_use)


def settled(values: Iterable[Any]) -> list[Any]:
    """Those that an async function returned are awaited, all at once."""
    results = [with_own_randomness(value) if inspect.isawaitable(value) else value for value in values]

    async def together() -> list[Any]:
        return await asyncio.gather(*map(awaited, results))

    return event_loop().run_until_complete(together()) if any(map(inspect.isawaitable, results)) else results
