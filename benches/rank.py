"""`stretch rank` on simulated tournaments of 19 players: its accuracy, its intervals' coverage and its time.

python benches/rank.py target/release/stretch [TOURNAMENTS]
"""

import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

PLAYERS = 19
POINTS_PER_LOGIT = 400 / math.log(10)
ROLES = ("solve", "author", "composite")


@dataclass
class Tournament:
    problems_each: int
    # The true ratings, by player and role. An author's is the mean of what its problems are drawn from.
    truth: list[dict[str, float]]
    # Solver, problem, and whether it was solved.
    rows: list[tuple[int, int, int]]


def ratings(abilities: list[float], difficulties: list[float]) -> list[dict[str, float]]:
    anchor = statistics.fmean(abilities)
    logits = [(ability, own, (ability + own) / 2) for ability, own in zip(abilities, difficulties, strict=True)]
    return [{r: 1500 + POINTS_PER_LOGIT * (x - anchor) for r, x in zip(ROLES, row, strict=True)} for row in logits]


def simulate(seed: int, problems_each: int = 30) -> Tournament:
    draw = random.Random(seed)
    abilities, means = ([draw.gauss(0, sd) for _ in range(PLAYERS)] for sd in (1.0, 0.7))
    difficulties = [draw.gauss(mean, 1.2) for mean in means for _ in range(problems_each)]
    rows = [
        (solver, problem, int(draw.random() < 1 / (1 + math.exp(difficulty - ability))))
        for problem, difficulty in enumerate(difficulties)
        for solver, ability in enumerate(abilities)
        if solver != problem // problems_each
    ]
    return Tournament(problems_each, ratings(abilities, means), rows)


def independent_fit(tournament: Tournament, prior_sd: float = 3.0) -> list[dict[str, float]]:
    """The same objective, by PyTorch's L-BFGS in f64."""
    solver, problem, solved = torch.tensor(tournament.rows).T
    values = torch.zeros(PLAYERS * (1 + tournament.problems_each), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([values], max_iter=2000, tolerance_change=1e-14, line_search_fn="strong_wolfe")

    def loss() -> Any:
        optimiser.zero_grad()
        logits = values[solver] - values[PLAYERS + problem]
        total = (torch.nn.functional.softplus(logits) - solved * logits).sum() + (values / prior_sd).square().sum() / 2
        total.backward()
        return total

    optimiser.step(loss)
    return ratings(values[:PLAYERS].tolist(), values[PLAYERS:].view(PLAYERS, -1).mean(1).tolist())


def rank(program: Path, tournament: Tournament, *flags: str) -> tuple[list[Any], float]:
    """Each player's standing, and the seconds that the command took."""
    rows = [f"{s},{p // tournament.problems_each},{p},{solved}\n" for s, p, solved in tournament.rows]
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        file.writelines(["solver,author,problem,correct\n", *rows])
        file.flush()
        started = time.perf_counter()
        output = subprocess.run([program, "rank", file.name, "--json", *flags], capture_output=True, check=True)
    players = json.loads(output.stdout)["players"]
    return [players[str(player)] for player in range(PLAYERS)], time.perf_counter() - started


def correlation(tournament: Tournament, standings: list[Any]) -> float:
    return statistics.correlation(*([row["solve"] for row in rows] for rows in (tournament.truth, standings)))


def main(program: Path, count: int) -> None:
    played = [(tournament, rank(program, tournament)[0]) for tournament in map(simulate, range(count))]
    pairs = [pair for tournament, standings in played for pair in zip(tournament.truth, standings, strict=True)]
    fits = [pair for tournament, found in played[:5] for pair in zip(independent_fit(tournament), found, strict=True)]
    figures = {
        "least_correlation": min(correlation(*game) for game in played),
        "largest_gap_to_independent_fit": max(abs(other[role] - own[role]) for other, own in fits for role in ROLES),
        "coverage": {
            role: statistics.fmean(
                own[f"{role}_interval"][0] <= true[role] <= own[f"{role}_interval"][1] for true, own in pairs
            )
            for role in ROLES
        },
        "seconds": {PLAYERS * each: rank(program, simulate(0, each))[1] for each in (30, 300)},
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 100)
