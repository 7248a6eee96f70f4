"""The worker's line to the host: JSON lines over the socket that is its standard input."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import os
import random
import sys
import threading
import types
import zlib
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, NamedTuple

Json = Any


class WrongReturnError(Exception):
    """Its message is shown without a traceback."""


class UnscoredError(Exception):
    """The sandbox failed through no fault of the program."""


class Ran(NamedTuple):
    ok: bool
    output: str
    error: str


class Host:
    def __init__(self) -> None:
        self.socket = os.dup(0)
        self.lines = os.fdopen(self.socket, "rb")
        self.turn = threading.Lock()
        self.worker = 0
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(self, message: Json) -> None:
        data = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
        while data:
            data = data[os.write(self.socket, data) :]

    def receive(self) -> Json:
        return json.loads(self.lines.readline() or os._exit(0))

    def run_python(self, program: str, stdin: str = "") -> Ran:
        if os.getpid() != self.worker:
            raise RuntimeError("run_python cannot be called from another process; threads may call it")
        wrapped = (
            f"import io, sys; sys.stdin = io.StringIO({stdin!r}); "
            f"exec(compile({program!r}, 'program.py', 'exec'), {{'__name__': '__main__'}})"
        )
        with self.turn:
            self.send({"run": wrapped})
            reply = self.receive()
        if "unscored" in reply:
            raise UnscoredError(reply["unscored"])
        return Ran(reply["error"] is None, reply["output"], reply["error"] or "")


def require(holds: bool, value: Any, wanted: str) -> None:
    if not holds:
        raise WrongReturnError(f"it must return {wanted}, not {value!r:.200}")


def seed(value: int) -> None:
    random.seed(value)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(value)


def seed_from(request: Json) -> None:
    seed(zlib.crc32(json.dumps(request).encode()))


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


@functools.cache
def event_loop() -> asyncio.AbstractEventLoop:
    """One for the worker's life, since a user's client may be bound to it."""
    return asyncio.new_event_loop()


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def with_own_randomness(value: Any) -> Coroutine[Any, Any, Any]:
    """Awaits `value` with `random` as it is now, whatever other tasks draw while it waits."""
    coroutine = awaited(value)

    @types.coroutine
    def steps(state: Any) -> Generator[Any, None, Any]:
        thrown: BaseException | None = None
        while True:
            random.setstate(state)
            try:
                future = coroutine.throw(thrown) if thrown else coroutine.send(None)
            except StopIteration as end:
                return end.value
            state = random.getstate()
            thrown = None
            try:
                yield future
            except BaseException as error:
                thrown = error

    return awaited(steps(random.getstate()))


def settled(values: Iterable[Any]) -> list[Any]:
    """Those that an async function returned are awaited, all at once."""
    results = list(values)

    async def together() -> list[Any]:
        return await asyncio.gather(*map(awaited, results))

    return event_loop().run_until_complete(together()) if any(map(inspect.isawaitable, results)) else results
