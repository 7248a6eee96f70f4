"""stretch on a CPU beside its peers. Each prints a JSON line: the median of three runs, which are taken in turn.

Run it on a quiet machine, after `cargo build --release`, in an environment with tests/parity/requirements.txt.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]
RUNS = 3
PROMPT_TOKENS = 192
# TRL is faster with a malloc that keeps its pages.
KEEPING_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
WITHOUT_BF16_INSTRUCTIONS = {"STRETCH_TEST_INSTRUCTIONS": "AVX-512"}

Figures = dict[str, float]


def last_json(*command: object, environment: dict[str, str] | None = None) -> Figures:
    whole_environment = {**os.environ, **(environment or {})}
    done = subprocess.run([*map(str, command)], env=whole_environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    figures: Figures = json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])
    return figures


def stretch(*flags: object, environment: dict[str, str] | None = None) -> Figures:
    bench = [ROOT / "target/release/stretch", "bench", "--device", "cpu", "--json"]
    return last_json(*bench, *flags, environment=environment)


def compare(contenders: dict[str, Callable[[], Figures]], fields: list[str]) -> None:
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(RUNS)]
    for name in contenders:
        runs = {field: [round(figures[name][field], 2) for figures in rounds] for field in fields}
        medians = {field: statistics.median(values) for field, values in runs.items()}
        print(json.dumps({"name": name, **medians, "runs": runs}), flush=True)


def model_flags(arguments: argparse.Namespace) -> list[str]:
    return ["--backbone", arguments.backbone, *(["--random-weights"] if arguments.random_weights else [])]


def step(arguments: argparse.Namespace) -> None:
    dtype = {"bf16": "bfloat16", "f32": "float32"}[arguments.precision]
    work = [*model_flags(arguments), "--n", arguments.n]
    trl = [sys.executable, ROOT / "benches/trl_peer.py", "--dtype", dtype, *work]
    instructions = WITHOUT_BF16_INSTRUCTIONS if arguments.precision == "f32" else None
    contenders = {
        "TRL": lambda: last_json(*trl, environment=KEEPING_PAGES),
        "stretch": lambda: stretch(*work, environment=instructions),
    }
    compare(contenders, ["step_s", "peak_rss_mib"])


def scaling(arguments: argparse.Namespace) -> None:
    def of_size(prompts: int, tokens: int) -> Callable[[], Figures]:
        sizes = ["--n", prompts, "--prompt-tokens", 3 * tokens, "--new-tokens", tokens]
        return lambda: stretch(*model_flags(arguments), *sizes, "--set", "memory.reuse_gib=0")

    contenders = {
        "small": of_size(2, 16),
        "ten times the prompts": of_size(20, 16),
        "ten times as long": of_size(2, 160),
    }
    compare(contenders, ["step_s", "peak_rss_mib", "planned_mib"])


def decode(arguments: argparse.Namespace) -> None:
    """All rows share one prompt, which is llama.cpp's best case."""
    rows, tokens = arguments.rows, arguments.new_tokens

    def ours() -> Figures:
        sizes = ["--n", 1, "--m", rows, "--prompt-tokens", PROMPT_TOKENS, "--new-tokens", tokens]
        step = stretch("--backbone", arguments.backbone, "--sample-only", *sizes, "--set", "memory.reuse_gib=0")
        return {"speed_tg": step["generated_tokens"] / step["decode_s"]}

    def of_file(gguf: str) -> Callable[[], Figures]:
        sizes = ["-c", PROMPT_TOKENS + rows * (tokens + 1), "-npp", PROMPT_TOKENS, "-ntg", tokens, "-npl", rows]
        flags = ["-t", len(os.sched_getaffinity(0)), "-fa", "on", "-pps", "-kvu", "--output-format", "jsonl"]
        return lambda: last_json(arguments.program, "-m", gguf, *sizes, *flags)

    compare({"stretch": ours} | {gguf: of_file(gguf) for gguf in arguments.gguf}, ["speed_tg"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    of_step = commands.add_parser("step", help="a GRPO step, beside TRL")
    of_step.add_argument("precision", choices=["bf16", "f32"])
    of_step.add_argument("--n", type=int, default=8, help="prompts, with 8 answers to each")
    of_step.set_defaults(run=step)
    of_scaling = commands.add_parser("scaling", help="ten times the tokens")
    of_scaling.set_defaults(run=scaling)
    for command in (of_step, of_scaling):
        command.add_argument("--backbone", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or a folder")
        command.add_argument("--random-weights", action="store_true", help="for a folder of benches/shapes")
    of_decode = commands.add_parser("decode", help="tokens a second, beside llama.cpp")
    of_decode.add_argument("backbone")
    of_decode.add_argument("program", help="llama-batched-bench")
    of_decode.add_argument("gguf", nargs="+", help="the same model, in each type to try")
    of_decode.add_argument("--rows", type=int, default=64)
    of_decode.add_argument("--new-tokens", type=int, default=64)
    of_decode.set_defaults(run=decode)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
