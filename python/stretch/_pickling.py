"""Pickles the caller's functions, and names what they refer to if that cannot be pickled."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from ._program import StretchError


def pickled(functions: Mapping[str, Any]) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(functions))
    except Exception as error:
        owner, *path = path_to_unpicklable(functions, set()) or [", ".join(functions)]
        culprit = f"`{path[-1]}`, which `{owner}` uses," if path else f"`{owner}`"
        raise StretchError(
            f"{culprit} cannot be pickled for the process that calls your functions ({error}). "
            "Make it inside the function, or move both to a module of their own and import the function from there",
            2,
        ) from error


def path_to_unpicklable(values: Mapping[str, Any], seen: set[int]) -> list[str]:
    import cloudpickle

    for name, value in values.items():
        if id(value) in seen:
            continue
        seen.add(id(value))
        try:
            cloudpickle.dumps(value)
        except Exception:
            inner = references(value)
            path = path_to_unpicklable(inner, seen)
            # Code may fail only because it refers back to its caller.
            if path or not inner:
                return [name, *path]
    return []


def references(value: Any) -> dict[str, Any]:
    """The names within code. A client or a lock has none, since the user knows it by its own name."""
    if inspect.isfunction(value):
        found = {name: value.__globals__[name] for name in names_in(value.__code__) if name in value.__globals__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                found[name] = cell.cell_contents
        return found | {name: parameter.default for name, parameter in inspect.signature(value).parameters.items()}
    if isinstance(value, functools.partial):
        return {
            "func": value.func,
            **inspect.signature(value.func).bind_partial(*value.args).arguments,
            **value.keywords,
        }
    if inspect.ismethod(value):
        return {value.__name__: value.__func__, **getattr(value.__self__, "__dict__", {})}
    if callable(value):
        members = {type(value).__name__: type(value), **getattr(value, "__dict__", {})}
        return {name: member for name, member in members.items() if name not in ("__dict__", "__weakref__")}
    return {}


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
