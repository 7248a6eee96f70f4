"""A tiny model's memory over 1,000 steps, and the time that its report takes to write and to open in Chromium.

python benches/long_run.py target/release
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures" / "format-1"
STEPS = 1000


def resident_mib(process: int) -> float:
    fields = dict(line.split(":") for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return round(int(fields["VmRSS"].split()[0]) / 1024, 1)


def seconds(folder: Path, *command: str | Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return round(time.perf_counter() - started, 2)


def main(programs: Path, folder: Path) -> None:
    shutil.copytree(FIXTURES, folder, dirs_exist_ok=True)
    settings = ["--config", "run/config.toml", "--contexts", "run/checkpoints/contexts.jsonl", "--steps", str(STEPS)]
    changes = [f"--set=stretch.patience={STEPS}", "--set=optim.lr=1e-4", "--set=stretch.n=8", "--set=stretch.m=8"]
    command = [str(programs / "stretch-train"), *settings, *changes, "--out", "long"]
    memory = {}
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr or []:
            finished = re.match(r"step (\d+)/", line)
            step = int(finished[1]) if finished else 0
            if step % 100 == 90:
                memory[step] = resident_mib(run.pid)
    assert run.returncode == 0
    page = folder / "long" / "report.html"
    figures = {
        "resident_mib": memory,
        "write_report_s": seconds(folder, programs / "stretch", "report", "long"),
        "report_mib": round(page.stat().st_size / 2**20, 1),
        "open_report_s": seconds(folder, "chromium", "--headless", "--no-sandbox", "--dump-dom", page),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
