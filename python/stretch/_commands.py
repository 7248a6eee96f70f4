"""The commands as functions. `settings` takes any key of configs/defaults.toml, and so does a further argument."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._arguments import FunctionFile, Functions, PathLike, Rows, assignments, flags, rows_file
from ._program import StretchError, call
from ._results import Evaluation, Run

Settings = Mapping[str, Any] | None
# In a command's folder: the rows and the functions that it was given as Python's values.
INPUTS = "inputs"


def set_flags(settings: Settings, more: Mapping[str, Any]) -> list[str]:
    own_python = {"custom.python": sys.executable, "wandb.python": sys.executable}
    return [*assignments(own_python), *assignments(settings or {}), *assignments(more)]


def new_folder(out: PathLike | None, name: str) -> Path:
    if out is not None:
        if Path(out, "config.toml").exists():
            raise StretchError(f"{Path(out)} already holds a run; choose another `out`, or call stretch.resume", 2)
        return Path(out).absolute()
    for number in itertools.count(1):
        folder = Path("runs", f"{name}-{number}").absolute()
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def train(
    domain: PathLike,
    *,
    backbone: PathLike | None = None,
    contexts: Rows | None = None,
    steps: int | None = None,
    seed: int | None = None,
    stop_after: int | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    settings: Settings = None,
    progress: bool = True,
    **more: Any,
) -> Run:
    """Self-play, as `stretch train`."""
    folder = new_folder(out, Path(domain).stem)
    given = flags(domain=domain, backbone=backbone, contexts=rows_file(contexts, folder / INPUTS / "contexts.jsonl"))
    run = flags(steps=steps, seed=seed, stop_after=stop_after, config=config, out=folder)
    return Run(folder, call(["train", *given, *run, *set_flags(settings, more)], progress))


def grpo(
    data: Rows,
    reward: Functions,
    *,
    eval_data: Rows | None = None,
    tools: Functions | None = None,
    backbone: PathLike | None = None,
    steps: int | None = None,
    seed: int | None = None,
    stop_after: int | None = None,
    config: PathLike | None = None,
    out: PathLike | None = None,
    settings: Settings = None,
    progress: bool = True,
    **more: Any,
) -> Run:
    """Plain GRPO, as `stretch grpo`. Rows and functions may be Python's own, or named as on the command line."""
    folder = new_folder(out, "grpo")
    functions = FunctionFile(folder / INPUTS / "functions.py")
    given = flags(
        data=rows_file(data, folder / INPUTS / "train.jsonl"),
        eval_data=rows_file(eval_data, folder / INPUTS / "validation.jsonl"),
        reward=functions.add(reward),
        tools=functions.add(tools),
        backbone=backbone,
    )
    run = flags(steps=steps, seed=seed, stop_after=stop_after, config=config, out=folder)
    return Run(folder, call(["grpo", *given, *run, *set_flags(settings, more)], progress))


def resume(run: PathLike, *, stop_after: int | None = None, progress: bool = True) -> Run:
    """Continues a run from its latest checkpoint."""
    return Run(Path(run), call(["train", *flags(resume=run, stop_after=stop_after)], progress))


def evaluate(
    domain: PathLike,
    data: Rows | None = None,
    *,
    run: PathLike | None = None,
    backbone: PathLike | None = None,
    adapter: PathLike | None = None,
    endpoint: str | None = None,
    model: str | None = None,
    responses: PathLike | None = None,
    samples: int | None = None,
    device: str | None = None,
    out: PathLike | None = None,
    settings: Settings = None,
    progress: bool = True,
    **more: Any,
) -> Evaluation:
    """Scores a model, as `stretch eval`. The domain "grpo" takes the rewards of `run`."""
    folder = new_folder(out, "eval")
    given = flags(domain=domain, data=rows_file(data, folder / INPUTS / "data.jsonl"), samples=samples, out=folder)
    local = flags(run=run, backbone=backbone, adapter=adapter, device=device)
    other = flags(endpoint=endpoint, model=model, responses=responses)
    return Evaluation(folder, call(["eval", *given, *local, *other, *set_flags(settings, more)], progress))
