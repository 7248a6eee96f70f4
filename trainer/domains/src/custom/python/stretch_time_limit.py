"""Interrupts code that holds the main thread for too long.

The guard process sends the signal. A thread could not, since a long calculation keeps the interpreter's lock.
An alarm will not do either, since tools set their own.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import mmap
import signal
import sys
import threading
import time
from collections.abc import Iterator

INTERRUPT = signal.SIGRTMIN
# Code that catches an interruption gets this long to clean up before the next one.
GRACE_SECONDS = 0.5

# The guard shares this memory with the worker.
deadline = memoryview(mmap.mmap(-1, 8)).cast("d")
deadline[0] = math.inf


class OutOfTime(BaseException):
    """It passes through a tool's own `except Exception`."""


def is_overdue() -> bool:
    return time.monotonic() > deadline[0]


def interrupt(*_: object) -> None:
    if is_overdue():
        deadline[0] = time.monotonic() + GRACE_SECONDS
        raise OutOfTime


def interrupt_queries() -> None:
    """SQLite heeds no signal during a query, and a model can write one that never ends."""
    while True:
        time.sleep(GRACE_SECONDS)
        connection_type = getattr(sys.modules.get("sqlite3"), "Connection", None)
        if connection_type and time.monotonic() > deadline[0] + GRACE_SECONDS:
            for connection in (each for each in gc.get_objects() if issubclass(type(each), connection_type)):
                with contextlib.suppress(Exception):
                    connection.interrupt()


@functools.cache
def listen_for_interruptions() -> None:
    signal.signal(INTERRUPT, interrupt)
    threading.Thread(target=interrupt_queries, daemon=True).start()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `OutOfTime` in its body. A limit around this one starts anew afterwards."""
    listen_for_interruptions()
    is_nested = deadline[0] < math.inf
    try:
        deadline[0] = time.monotonic() + seconds
        yield
    finally:
        deadline[0] = time.monotonic() + seconds if is_nested else math.inf
