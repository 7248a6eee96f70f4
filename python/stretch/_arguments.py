"""From Python's values to the program's flags and files."""

from __future__ import annotations

import json
import keyword
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]
Rows = PathLike | Iterable[Mapping[str, Any]]
Function = Callable[..., Any]
Functions = str | Function | Sequence[Function]


def flags(**values: PathLike | int | None) -> list[str]:
    as_text = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
    return [f"--{name.replace('_', '-')}={value}" for name, value in as_text.items() if value is not None]


def plain(value: Any) -> Any:
    """A path, or one of NumPy's values, as JSON can hold it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON cannot hold {value!r:.100}")
    return value.tolist()


def assignments(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Tables may be nested, or keys dotted."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from assignments(value, f"{prefix}{key}.")
        else:
            yield f"--set={prefix}{key}={json.dumps(value, ensure_ascii=False, default=plain)}"


def rows_file(rows: Rows | None, file: Path) -> PathLike | None:
    if rows is None or isinstance(rows, (str, os.PathLike)):
        return rows
    records = rows.to_dict("records") if hasattr(rows, "columns") and hasattr(rows, "to_dict") else rows
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8") as lines:
        lines.writelines(json.dumps(row, ensure_ascii=False, default=plain) + "\n" for row in records)
    return file


class FunctionFile:
    """A Python file that gives the run the caller's own functions, pickled."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.functions: dict[str, Function] = {}

    def add(self, functions: Functions | None) -> str | None:
        """As `--reward` and `--tools` name them."""
        if functions is None or isinstance(functions, str):
            return functions
        names = [self.name_for(function) for function in ([functions] if callable(functions) else functions)]
        self.write()
        return f"{self.path}:{','.join(names)}"

    def name_for(self, function: Function) -> str:
        own_name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        name = re.sub(r"\W", "", own_name)
        while name in self.functions or name == "math" or keyword.iskeyword(name):
            name += "_"
        self.functions[name] = function
        return name

    def write(self) -> None:
        import cloudpickle

        search_path = [os.path.abspath(folder) for folder in sys.path]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(
            f"import pickle, sys\nsys.path[:0] = {search_path!r}\n"
            f"globals().update(pickle.loads({cloudpickle.dumps(self.functions)!r}))\n",
            encoding="utf-8",
        )
