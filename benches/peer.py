"""What the peers share: the arguments and the JSON fields of `stretch bench`, and its model."""

from __future__ import annotations

import argparse
import contextlib
import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import peft
import torch
import transformers

LORA = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")

# Takes the arguments, the model, and a function to call at the start, after sampling and at the end.
Step = Callable[[argparse.Namespace, Any, Callable[[], None]], None]


def parse(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backbone", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], required=True)
    for name, default in [("n", 8), ("m", 8), ("prompt-tokens", 192), ("new-tokens", 64), ("micro-batch", 4)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    if arguments.micro_batch < 1 or arguments.n * arguments.m % arguments.micro_batch:
        parser.error("--micro-batch must divide n x m")
    return arguments


def load(arguments: argparse.Namespace) -> Any:
    dtype, models = getattr(torch, arguments.dtype), transformers.AutoModelForCausalLM
    if not arguments.random_weights:
        return models.from_pretrained(arguments.backbone, dtype=dtype).to(arguments.device)
    with torch.device(arguments.device):
        return models.from_config(transformers.AutoConfig.from_pretrained(arguments.backbone), dtype=dtype)


def main(description: str | None, step: Step) -> None:
    arguments = parse(description)
    on_gpu = arguments.device == "cuda"
    marks: list[float] = []

    def mark() -> None:
        if on_gpu:
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    with contextlib.redirect_stdout(sys.stderr):
        step(arguments, load(arguments), mark)
    start, generated, end = marks
    report = {
        "generate_s": generated - start,
        "update_s": end - generated,
        "step_s": end - start,
        "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        "peak_gpu_mib": torch.cuda.max_memory_reserved() >> 20 if on_gpu else None,
        "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
    }
    print(json.dumps(report))
