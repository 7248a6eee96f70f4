"""The worker's line to the host: JSON lines over the socket that is its standard input."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
import os
import threading
from collections.abc import Iterable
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


@functools.cache
def event_loop() -> asyncio.AbstractEventLoop:
    """One for the worker's life, since a user's client may be bound to it."""
    return asyncio.new_event_loop()


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def settled(values: Iterable[Any]) -> list[Any]:
    """Those that an async function returned are awaited, all at once."""
    results = list(values)

    async def together() -> list[Any]:
        return await asyncio.gather(*map(awaited, results))

    return event_loop().run_until_complete(together()) if any(map(inspect.isawaitable, results)) else results
