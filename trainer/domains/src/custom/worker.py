"""Runs a user's domain file. It speaks JSON lines with the host over the socket that is its standard input.

Contexts and questions travel as JSON text that the host never reads, so that an integer of any size stays exact.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import json
import linecache
import multiprocessing
import numbers
import os
import random
import select
import signal
import sys
import threading
import traceback
import types
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

Json = Any
ROLES = ("system", "user", "assistant")
POLL_MILLISECONDS = 20


class WrongReturnError(Exception):
    pass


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


def as_score(value: Any) -> float | None:
    value = value.item() if hasattr(value, "item") else value
    # Parts that should add up to 1 seldom do so exactly.
    score = round(float(value), 9) if isinstance(value, numbers.Real) else None
    require(value is None or (score is not None and 0 <= score <= 1), value, "0 to 1, or None")
    return score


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


RETURNS: dict[str, Callable[[Any], Json]] = {
    "contexts": as_list,
    "heldout": as_list,
    "scaffolder_prompt": as_chat,
    "learner_prompt": as_chat,
    "validate": as_question,
    "random_question": as_question,
    "grade": as_score,
    "respond": lambda value: value if isinstance(value, str) else as_score(value),
    "demonstration": as_demonstration,
    "question_kinds": as_kinds,
    "easier_prompt": as_chat,
    "bare_question": as_question,
    "author_solution": as_solution,
}


def takes_a_kind(function: Callable[..., Any]) -> bool:
    with contextlib.suppress(ValueError):
        return "kind" in inspect.signature(function).parameters
    return False


def seed(value: int) -> None:
    random.seed(value)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(value)


def load(host: Host, setup: Json) -> types.ModuleType:
    helpers, module = types.ModuleType("stretch"), types.ModuleType("stretch_domain")
    vars(helpers)["run_python"] = host.run_python
    module.__file__, shown, source = setup["original"], setup["path"], setup["source"]
    sys.modules.update({helpers.__name__: helpers, module.__name__: module})
    sys.path.insert(0, os.path.dirname(setup["original"]))
    sys.path.append(os.path.dirname(os.path.abspath(shown)))
    sys.argv = [setup["original"]]
    linecache.cache[shown] = (len(source), None, source.splitlines(keepends=True), shown)
    # A process that is spawned could not import the file.
    multiprocessing.set_start_method("fork")
    # NumPy is seeded before the file's own top level can draw from it.
    with contextlib.suppress(ImportError):
        importlib.import_module("numpy")
    seed(0)
    exec(compile(source, shown, "exec", dont_inherit=True), vars(module))
    return module


def failure(error: BaseException) -> Json:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return {"failed": str(error) if isinstance(error, WrongReturnError) else "".join(lines).strip()[-8000:]}


def serve(host: Host) -> None:
    host.worker = os.getpid()
    try:
        module = load(host, host.receive())
    except BaseException as error:
        host.send(failure(error))
        host.receive()
    defined = [name for name in RETURNS if callable(getattr(module, name, None))]
    if hasattr(module, "heldout") and "heldout" not in defined:
        print("warning: `heldout` is not a function, so it is not used")
    host.send({"value": defined + [f"{name}(kind)" for name in defined if takes_a_kind(getattr(module, name))]})
    while True:
        request = host.receive()
        # A call's randomness depends on the call alone, so a resume repeats it on any worker.
        seed(zlib.crc32(json.dumps(request).encode()))
        try:
            function = getattr(module, request["function"])
            value = function(*map(json.loads, request["arguments"]), **request.get("named", {}))
            reply = {"value": RETURNS[request["function"]](value)}
        except BaseException as error:
            reply = failure(error)
        host.send(reply)


def guard(host: Host, worker: int) -> None:
    """Ends the worker and all that it started once the host hangs up, even if the user's code never returns."""
    hangup, ended = select.poll(), 0
    hangup.register(host.socket, select.POLLHUP)
    while not ended and not hangup.poll(POLL_MILLISECONDS):
        ended, status = os.waitpid(worker, os.WNOHANG)
    with contextlib.suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    if ended:
        with contextlib.suppress(OSError):
            host.send({"died": os.waitstatus_to_exitcode(status)})
    else:
        os.waitpid(worker, 0)


def main() -> None:
    # A scheduler signals every process of a job, and the host needs its workers to finish the step.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    host = Host()
    worker = os.fork()
    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)
    if worker:
        guard(host, worker)
    else:
        # What the user's code starts must still end when it is told to.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        with contextlib.suppress(OSError):
            serve(host)


if __name__ == "__main__":
    main()
