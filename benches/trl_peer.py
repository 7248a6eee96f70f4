"""Times in TRL the step that `stretch bench` times, on a CPU, and prints the same JSON fields.

MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17179869184 python benches/trl_peer.py --dtype bfloat16
"""

from __future__ import annotations

import argparse
import contextlib
import json
import random
import resource
import sys
import tempfile
import time
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, COMPLETIONS, PROMPT_TOKENS, NEW_TOKENS = 8, 8, 192, 64


def measure(dtype: str, micro_batch: int, scratch: str) -> dict[str, float]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    # Each of these words is one token.
    prompts = ["".join(random.choices([" the", " of", " and", " to"], k=PROMPT_TOKENS)) for _ in range(PROMPTS)]
    assert {len(tokenizer.encode(prompt)) for prompt in prompts} == {PROMPT_TOKENS}
    marks: list[float] = []

    def mark(*_: Any, **__: Any) -> None:
        marks.append(time.perf_counter())

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        """Called once, when generation is over."""
        mark()
        assert [len(ids) for ids in completion_ids] == [NEW_TOKENS] * PROMPTS * COMPLETIONS
        return [random.random() for _ in completion_ids]

    clock = transformers.TrainerCallback()
    clock.on_step_begin = clock.on_step_end = mark
    settings = trl.GRPOConfig(
        scratch,
        max_steps=1,
        num_generations=COMPLETIONS,
        max_completion_length=NEW_TOKENS,
        generation_kwargs={"min_new_tokens": NEW_TOKENS},
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=PROMPTS * COMPLETIONS // micro_batch,
        activation_checkpointing=False,
        bf16=dtype == "bfloat16",
        use_cpu=True,
        report_to="none",
        save_strategy="no",
    )
    trl.GRPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype)),
        reward,
        settings,
        datasets.Dataset.from_dict({"prompt": prompts}),
        processing_class=tokenizer,
        callbacks=[clock],
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    ).train()
    start, generated, end = marks
    return {
        "generate_s": generated - start,
        "update_s": end - generated,
        "step_s": end - start,
        "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], required=True)
    parser.add_argument("--micro-batch", type=int, choices=[1, 2, 4, 8, 16], default=4)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        report = measure(arguments.dtype, arguments.micro_batch, scratch)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
