"""Draws how long the questions are over a run: `python lab/climb.py letters chains > docs/climb.svg`.

The arguments are the folders of the lab's two sweeps. A line is the mean over an arm's seeds.
"""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

PARTS = 16
LONGEST = 20
WIDTH = 420
HEIGHT = 250
LEFT = 40
RIGHT = 270
TOP = 36
BOTTOM = 206
BLUE = "#1f5fbf"
ORANGE = "#b85c00"
GREY = "#666666"
PANELS = {
    "Letters in a question": [("full", "Self-play", BLUE), ("frozen-scaffolder", "Frozen", ORANGE)],
    "Links in a question": [
        ("full", "Self-play", BLUE),
        ("frozen-scaffolder", "Frozen", ORANGE),
        ("no-growth", "No growth", GREY),
    ],
}
LABEL_HEIGHT = 15


def mean_lengths(runs: list[Path]) -> list[float]:
    """Of the valid questions in each part of the generated tokens. A kind's name starts with its length."""
    lengths: list[list[int]] = [[] for _ in range(PARTS)]
    for run in runs:
        steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        all_tokens = sum(step["tokens_by_rank"][0] for step in steps)
        tokens = 0
        for step in steps:
            for kind, count in step["scaffolder"]["kinds"].items():
                lengths[PARTS * tokens // all_tokens] += [int(kind.split()[0])] * count
            tokens += step["tokens_by_rank"][0]
    return [statistics.mean(part) for part in lengths]


def final_accuracy(run: Path) -> float:
    return float(json.loads((run / "summary.json").read_text())["heldout"]["final"]["accuracy"])


def height_of(length: float) -> float:
    return BOTTOM - (BOTTOM - TOP) * length / LONGEST


def panel(title: str, sweep: Path) -> Iterator[str]:
    yield f'<text x="{LEFT}" y="20" font-weight="bold">{title}</text>'
    for length in range(0, LONGEST + 1, 5):
        yield f'<path d="M{LEFT} {height_of(length):.0f}H{RIGHT}" stroke="#dddddd"/>'
        yield f'<text x="{LEFT - 6}" y="{height_of(length) + 4:.0f}" text-anchor="end">{length}</text>'
    yield f'<text x="{(LEFT + RIGHT) // 2}" y="{BOTTOM + 24}" text-anchor="middle">0 to 400,000 generated tokens</text>'
    lines = []
    for arm, name, colour in PANELS[title]:
        runs = sorted((sweep / arm).glob("seed-*"))
        heights = [height_of(length) for length in mean_lengths(runs)]
        lines.append((heights, f"{name}: {statistics.mean(map(final_accuracy, runs)):.0%} right", colour))
    label_y = 0.0
    for heights, label, colour in sorted(lines, key=lambda line: line[0][-1]):
        places = [f"{LEFT + (RIGHT - LEFT) * (part + 0.5) / PARTS:.0f},{y:.0f}" for part, y in enumerate(heights)]
        yield f'<polyline points="{" ".join(places)}" fill="none" stroke="{colour}" stroke-width="2"/>'
        label_y = max(heights[-1] + 4, label_y + LABEL_HEIGHT)
        yield f'<text x="{RIGHT + 4}" y="{label_y:.0f}" fill="{colour}">{label}</text>'


def main(sweeps: list[str]) -> None:
    size = f'width="{WIDTH * len(PANELS)}" height="{HEIGHT}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>')
    for place, (title, sweep) in enumerate(zip(PANELS, sweeps, strict=True)):
        print(f'<g transform="translate({WIDTH * place})">', *panel(title, Path(sweep)), "</g>", sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main(sys.argv[1:])
