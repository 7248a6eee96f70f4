"""Seeds the global generators of `random`, NumPy and torch, whenever those are imported."""

from __future__ import annotations

import contextlib
import json
import random
import sys
import zlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from stretch_host import Json

SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
STATE_READERS = {"random": "getstate", "numpy.random": "get_state", "torch": "get_rng_state"}
STATE_WRITERS = {"random": "setstate", "numpy.random": "set_state", "torch": "set_rng_state"}
NUMPY_SEEDS = 2**32

latest_seed = 0


def call_if_imported(library: str, functions: dict[str, str], *arguments: Any) -> Any:
    function = getattr(sys.modules.get(library), functions[library], None)
    return function and function(*arguments)


def seed(value: int) -> None:
    global latest_seed
    latest_seed = value % NUMPY_SEEDS
    for library in SEEDERS:
        call_if_imported(library, SEEDERS, latest_seed)


def seed_from(request: Json) -> None:
    seed(zlib.crc32(json.dumps(request).encode()))


class ImportSeeder:
    """A finder for `sys.meta_path`. A library that a call imports draws as if it had been there before the call."""

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in SEEDERS:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    call_if_imported(name, SEEDERS, latest_seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


class OwnRandomness:
    """The generators of one async call, which must not depend on what others draw while it waits."""

    def __init__(self) -> None:
        self.seed = random.getrandbits(32)
        self.states: dict[str, Any] = {}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        seed(self.seed)
        for library, state in self.states.items():
            if state is not None:
                call_if_imported(library, STATE_WRITERS, state)
        yield
        self.states = {library: call_if_imported(library, STATE_READERS) for library in STATE_READERS}
