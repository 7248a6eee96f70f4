"""Solves the model on standard input with the CBC in PuLP's wheel. No name or code that a model wrote gets to CBC."""

import json
import resource
import sys
from typing import Any

import pulp

SENSES = {"at-most": pulp.LpConstraintLE, "at-least": pulp.LpConstraintGE, "equal": pulp.LpConstraintEQ}


def solve(model: Any, seconds: int) -> Any:
    problem = pulp.LpProblem("model", pulp.LpMaximize if model["maximise"] else pulp.LpMinimize)
    variables = {}
    for number, variable in enumerate(model["variables"]):
        category = pulp.LpInteger if variable["integer"] else pulp.LpContinuous
        variables[variable["name"]] = pulp.LpVariable(f"x{number}", variable["lower"], variable["upper"], category)

    def total(terms: dict[str, float]) -> Any:
        return pulp.LpAffineExpression({variables[name]: factor for name, factor in terms.items()})

    problem += total({name: model["objective"].get(name, 0.0) for name in variables})
    for row in model["rows"]:
        problem += pulp.LpConstraint(total(row["terms"]), SENSES[row["relation"]], rhs=row["bound"])
    solver = pulp.PULP_CBC_CMD(msg=False, timeLimit=seconds, timeMode="cpu", gapRel=0)
    solver.tmpDir = "."
    try:
        problem.solve(solver)
    except pulp.PulpSolverError:
        if resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime < seconds:
            raise
        return "undecided"
    if problem.sol_status == pulp.LpSolutionOptimal:
        return {"optimal": {name: variable.value() or 0.0 for name, variable in variables.items()}}
    # Out of time, CBC also says "infeasible" of a model in which it has found no plan yet.
    if resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime > seconds / 2:
        return "undecided"
    return {pulp.LpStatusInfeasible: "infeasible", pulp.LpStatusUnbounded: "unbounded"}.get(problem.status, "undecided")


if __name__ == "__main__":
    given, cpu_seconds = json.load(sys.stdin)
    # CBC looks at its own limit only between nodes.
    resource.setrlimit(resource.RLIMIT_CPU, (2 * cpu_seconds + 5, 2 * cpu_seconds + 5))
    json.dump(solve(given, cpu_seconds), sys.stdout)
