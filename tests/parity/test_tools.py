"""A tool's schema against the one that transformers makes for TRL."""

import enum
import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from transformers.utils import get_json_schema

sys.path.append(str(Path(__file__).parents[2] / "trainer/domains/src/custom/python"))
from stretch_schemas import schema_of


class Order(enum.Enum):
    NEW = "new"
    OLD = 2


def search(query: str, fields: list[str], order: Literal["new", "old"] = "new", limit: int | None = None):
    """Finds papers.

    It may find none.

    Args:
        query (str): The words to look for,
            in any order.
            Example: red fish.

        fields:
            Where to look.
        order: Which come first. (choices: [" new", "old"])
        limit: How many at most.

    Returns:
        Their titles.
    """


async def count(*, word: str) -> dict[str, int]:
    """Counts.

    Args:
        word: What to count.
    Returns:
        How often each paper
        has it.
    Raises:
        KeyError: If none has.
    """


class Shelf:
    def close(self) -> None:
        """Closes it."""

    def copy(self) -> list[Path]:
        """Its return type is left out, since JSON has no word for it."""


HINTS = [
    Any,
    bool,
    list,
    tuple,
    dict,
    Order,
    Annotated[float, "metres"],
    Literal[1, "one", None],
    Literal["a"] | None,
    tuple[int, str],
    dict[str, list[Any]],
    str | int | None,
    list | tuple,
    list[int] | str,
    list[tuple[float, float] | None],
]


def assert_alike(tool):
    """As text, since the model reads the keys in their order."""
    assert json.dumps(schema_of(tool.__name__, tool)) == json.dumps(get_json_schema(tool))


@pytest.mark.parametrize("tool", [search, count, Shelf().close, Shelf().copy])
def test_a_docstring_is_read_as_by_transformers(tool):
    assert_alike(tool)


@pytest.mark.parametrize("hint", HINTS, ids=str)
def test_a_type_has_the_schema_of_transformers(hint):
    def echo(value: hint) -> hint:
        """Echoes.

        Args:
            value: Anything.
        """

    assert_alike(echo)
