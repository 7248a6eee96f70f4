"""Trains on examples/grpo/sums.py in TRL and in stretch, with the same settings, and prints curves and times."""

from __future__ import annotations

import argparse
import json
import runpy
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import stretch

TASK = runpy.run_path(str(Path(__file__).parents[1] / "examples/grpo/sums.py"))
REWARDS = [TASK["is_right"], TASK["is_brief"]]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GENERATIONS, NEW_TOKENS, RATE = 2, 8, 12, 5e-4


def in_trl(seed: int, steps: int, out: str) -> list[float]:
    import datasets
    import peft
    import trl

    settings = trl.GRPOConfig(
        out,
        seed=seed,
        max_steps=steps,
        num_generations=GENERATIONS,
        per_device_train_batch_size=PROMPTS * GENERATIONS,
        max_completion_length=NEW_TOKENS,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        activation_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        bf16=False,
        use_cpu=True,
        logging_steps=1,
        report_to="none",
        save_strategy="no",
    )
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    trainer = trl.GRPOTrainer(MODEL, REWARDS, settings, datasets.Dataset.from_list(TASK["TRAINING"]), peft_config=lora)
    trainer.train()
    return [line["reward"] for line in trainer.state.log_history if "reward" in line]


def in_stretch(seed: int, steps: int, out: str) -> list[float]:
    settings: dict[str, Any] = {
        "stretch": {"m": GENERATIONS, "contexts_per_step": PROMPTS},
        "optim": {"lr": RATE, "schedule": "constant", "ramp": 0.0},
        "sampling.max_new_tokens": NEW_TOKENS,
        "precision": "f32",
        "device": "cpu",
    }
    run = stretch.grpo(TASK["TRAINING"], REWARDS, backbone=MODEL, steps=steps, seed=seed, out=out, settings=settings)
    return [line["learner"]["reward"] for line in run.metrics]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--window", type=int, default=6, help="steps in a point of the curve")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name, train in [("trl", in_trl), ("stretch", in_stretch)]:
            with tempfile.TemporaryDirectory() as out:
                started = time.perf_counter()
                rewards = train(seed, arguments.steps, out)
                seconds = time.perf_counter() - started
            starts = range(0, len(rewards), arguments.window)
            curve = [round(statistics.mean(rewards[start : start + arguments.window]), 3) for start in starts]
            print(
                json.dumps({"trainer": name, "seed": seed, "seconds": round(seconds, 1), "reward": curve}), flush=True
            )


if __name__ == "__main__":
    main()
