"""A tool's schema against the one that transformers makes for TRL."""

import sys
from pathlib import Path
from typing import Literal

from transformers.utils import get_json_schema

sys.path.append(str(Path(__file__).parents[2] / "trainer/domains/src/custom/python"))
from stretch_tools import schema_of


def search(query: str, fields: list[str], order: Literal["new", "old"] = "new", limit: int | None = None):
    """Finds papers.

    Args:
        query: The words to look for,
            in any order.
        fields: Where to look.
        order: Which come first.
        limit: How many at most.
    """


def test_a_schema_is_that_of_transformers():
    assert schema_of("search", search) == get_json_schema(search)
