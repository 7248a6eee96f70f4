"""The commands as functions. `settings` takes any key of configs/defaults.toml, and so does a further argument."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._arguments import PathLike, assignments, flags
from ._inputs import Function, Functions, Inputs, Rows
from ._program import StretchError, call
from ._results import Evaluation, Run

Settings = Mapping[str, Any] | None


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
    run = flags(steps=steps, seed=seed, stop_after=stop_after, config=config, out=folder)
    with Inputs(folder) as inputs:
        given = flags(domain=domain, backbone=backbone, contexts=inputs.rows(contexts, "contexts.jsonl"))
        return Run(folder, call(["train", *given, *run, *set_flags(settings, more)], progress))


def grpo(
    data: Rows,
    reward: Functions | None = None,
    *,
    eval_data: Rows | None = None,
    tools: Functions | None = None,
    environment: str | Function | None = None,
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
    run = flags(backbone=backbone, steps=steps, seed=seed, stop_after=stop_after, config=config, out=folder)
    with Inputs(folder) as inputs:
        functions = flags(**inputs.functions(reward=reward, tools=tools, environment=environment))
        rows = flags(data=inputs.rows(data, "train.jsonl"), eval_data=inputs.rows(eval_data, "validation.jsonl"))
        return Run(folder, call(["grpo", *rows, *functions, *run, *set_flags(settings, more)], progress))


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
    local = flags(run=run, backbone=backbone, adapter=adapter, device=device)
    other = flags(endpoint=endpoint, model=model, responses=responses)
    with Inputs(folder) as inputs:
        given = flags(domain=domain, data=inputs.rows(data, "data.jsonl"), samples=samples, out=folder)
        return Evaluation(folder, call(["eval", *given, *local, *other, *set_flags(settings, more)], progress))
