"""Checks what a user's function gives as a reward: a number, None, or a dict of named parts."""

from __future__ import annotations

import decimal
import math
import numbers
from typing import Any

from stretch_host import Json, WrongReturnError, require

MAX_PARTS = 100
# Larger ones would overflow the f32 of an advantage.
MAX_REWARD = 1e15
MAX_REASON_CHARS = 2000


def as_number(value: Any) -> float | None:
    value = value.item() if hasattr(value, "item") else value
    if value is None:
        return None
    require(isinstance(value, (numbers.Real, decimal.Decimal)), value, "a number, or None")
    require(value == value, value, "a finite number, or None in place of a NaN")
    number = float(min(max(value, -MAX_REWARD), MAX_REWARD))
    # Parts that should add up to 1 seldom do so exactly.
    return round(number, 9) or number


def as_reward(value: Any) -> Json:
    """A dict's total is its "reward", or else the sum of its parts."""
    if not isinstance(value, dict):
        return {"total": as_number(value), "parts": {}, "reason": None}
    require(len(value) <= MAX_PARTS, value, f"{MAX_PARTS} parts at most")
    numbers_by_name = {str(name): as_number(part) for name, part in value.items() if name != "reason"}
    parts = {name: part for name, part in numbers_by_name.items() if name != "reward" and part is not None}
    total = numbers_by_name.get("reward", as_number(math.fsum(parts.values())) if parts else None)
    return {"total": total, "parts": parts, "reason": as_reason(value.get("reason"))}


def as_reason(value: Any) -> str | None:
    return None if value is None else str(value)[:MAX_REASON_CHARS]


def as_batch(value: Any, count: int) -> list[Any]:
    require(hasattr(value, "__iter__") and not isinstance(value, (str, dict)), value, "a list of rewards")
    items = list(value)
    if len(items) != count:
        raise WrongReturnError(f"it returned a list of length {len(items)} for {count} completions")
    return items
