"""From Python's values to the program's flags."""

from __future__ import annotations

import datetime
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

PathLike = str | os.PathLike[str]


def flags(**values: PathLike | int | None) -> list[str]:
    as_text = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
    return [f"--{name.replace('_', '-')}={value}" for name, value in as_text.items() if value is not None]


def plain(value: Any) -> Any:
    """A path, a date, or one of NumPy's values, as JSON can hold it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON cannot hold {value!r:.100}")
    return value.tolist()


def assignments(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Tables may be nested, or keys dotted. None leaves a setting unset."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from assignments(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"--set={prefix}{key}={json.dumps(value, ensure_ascii=False, default=plain)}"
