"""Times in TRL the step that `stretch bench` times. On a CPU, cpu.py has its best settings."""

from __future__ import annotations

import argparse
import random
import tempfile
from collections.abc import Callable
from typing import Any

import datasets
import peer
import tokenizers
import transformers
import trl


def number_tokenizer(size: int) -> Any:
    """Each token is its own id written out, so that a prompt has exactly the length asked for."""
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0} | {str(i): i for i in range(1, size)}, "1"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<end>")


def step(arguments: argparse.Namespace, model: Any, mark: Callable[[], None]) -> None:
    size, answers = model.config.vocab_size, arguments.n * arguments.m
    prompts = [
        " ".join(map(str, random.choices(range(1, size), k=arguments.prompt_tokens))) for _ in range(arguments.n)
    ]

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        """Called once, when generation is over."""
        mark()
        assert [len(ids) for ids in completion_ids] == [arguments.new_tokens] * answers
        return [random.random() for _ in completion_ids]

    clock = transformers.TrainerCallback()
    clock.on_step_begin = clock.on_step_end = lambda *_, **__: mark()
    with tempfile.TemporaryDirectory() as scratch:
        settings = trl.GRPOConfig(
            scratch,
            max_steps=1,
            num_generations=arguments.m,
            max_completion_length=arguments.new_tokens,
            generation_kwargs={"min_new_tokens": arguments.new_tokens},
            per_device_train_batch_size=arguments.micro_batch,
            gradient_accumulation_steps=answers // arguments.micro_batch,
            activation_checkpointing=False,
            bf16=arguments.dtype == "bfloat16",
            use_cpu=arguments.device == "cpu",
            report_to="none",
            save_strategy="no",
        )
        trl.GRPOTrainer(
            model,
            reward,
            settings,
            datasets.Dataset.from_dict({"prompt": prompts}),
            processing_class=number_tokenizer(size),
            callbacks=[clock],
            peft_config=peer.LORA,
        ).train()


if __name__ == "__main__":
    peer.main(__doc__, step)
