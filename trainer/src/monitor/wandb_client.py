"""Hands a run's metrics to Weights & Biases. Its input is JSON lines: the run's description, and then each row."""

import json
import signal
import sys
from pathlib import Path
from typing import Any
from uuid import uuid4


def main() -> None:
    # The trainer ends this process by closing its input, once it has saved.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    import wandb

    described = json.loads(sys.stdin.readline())
    folder = Path(described.pop("folder"))
    record = folder / "wandb.json"
    logged: dict[str, Any] = {"id": uuid4().hex[:12], "steps": {}}
    if record.exists():
        logged = json.loads(record.read_text())

    def save() -> None:
        partial = record.with_suffix(".partial")
        partial.write_text(json.dumps(logged))
        partial.replace(record)

    save()
    settings = wandb.Settings(console="off", quiet=True, save_code=False, disable_git=True)
    with wandb.init(id=logged["id"], resume="allow", dir=folder, settings=settings, **described) as run:
        run.define_metric("*", step_metric="step")
        for line in sys.stdin:
            series, row = json.loads(line)
            # A resume tells the run's past again.
            if row["step"] > logged["steps"].get(series, -1):
                run.log(row)
                logged["steps"][series] = row["step"]
                save()


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
