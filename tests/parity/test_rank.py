"""`stretch rank` against the truth of a simulation, and against a fit in PyTorch."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benches"))
from rank import ROLES, correlation, independent_fit, rank, simulate  # noqa: E402

STRETCH = Path(os.environ.get("STRETCH_BUILD_DIR", ROOT / "target" / "debug")) / "stretch"


@pytest.mark.parametrize("prior_sd", [3, 0.5, 20])
def test_ratings_equal_an_independent_fit_and_follow_the_truth(prior_sd):
    tournament = simulate(1)
    standings, _ = rank(STRETCH, tournament, "--prior-sd", str(prior_sd))
    for expected, found in zip(independent_fit(tournament, prior_sd), standings, strict=True):
        assert all(abs(expected[role] - found[role]) < 1 for role in ROLES)
    assert correlation(tournament, standings) >= 0.95
