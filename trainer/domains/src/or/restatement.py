"""Evaluates an auditor's expressions on plans. A solver's numbers are inexact, so comparisons have a tolerance."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "In": lambda item, among: item in among,
    "NotIn": lambda item, among: item not in among,
}


def compare(name: str, left: Any, right: Any) -> bool:
    if isinstance(right, int | float) and math.isclose(left, right, rel_tol=1e-6, abs_tol=1e-6):
        left = right
    return bool(COMPARISONS[name](left, right))


class Tolerant(ast.NodeTransformer):
    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        sides = [ast.unparse(side) for side in (node.left, *node.comparators)]
        links = (f"compare({type(op).__name__!r}, {sides[i]}, {sides[i + 1]})" for i, op in enumerate(node.ops))
        return ast.parse(" and ".join(links), mode="eval").body


def evaluate(expression: str, plan: dict[str, float]) -> Any:
    return eval(ast.unparse(Tolerant().visit(ast.parse(expression, mode="eval"))), {"compare": compare, **plan})


def extra_costs(allowed: str, extra_cost: str, plans: list[dict[str, float]]) -> list[float | None]:
    """None for a plan that is not allowed."""
    return [float(evaluate(extra_cost, plan)) if evaluate(allowed, plan) else None for plan in plans]
