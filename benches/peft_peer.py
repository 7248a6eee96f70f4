"""Times in plain transformers and PEFT the step that `stretch bench` times."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import peer
import peft
import torch

# With a cache for each row, 256 rows of Llama-3.1-8B at 1,024 tokens fill half of an 80 GB card.
SAMPLED_ROWS = 256


def step(arguments: argparse.Namespace, base: Any, mark: Callable[[], None]) -> None:
    model, new, device = peft.get_peft_model(base, peer.LORA), arguments.new_tokens, arguments.device
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=2e-5, weight_decay=0.0)
    prompts = torch.randint(base.config.vocab_size, (arguments.n, arguments.prompt_tokens), device=device)
    rewards = torch.rand(arguments.n, arguments.m, device=device)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / rewards.std(1, keepdim=True)).reshape(-1, 1)
    sampling = {"do_sample": True, "top_k": 0, "min_new_tokens": new, "max_new_tokens": new, "pad_token_id": 0}

    def autocast() -> Any:
        return torch.autocast(device, torch.bfloat16, enabled=arguments.dtype == "bfloat16")

    mark()
    with autocast():
        batches = prompts.repeat_interleave(arguments.m, 0).split(SAMPLED_ROWS)
        ids = torch.cat([model.generate(rows, attention_mask=torch.ones_like(rows), **sampling) for rows in batches])
    mark()
    assert ids.shape[1] == arguments.prompt_tokens + new
    for rows, weights in zip(ids.split(arguments.micro_batch), advantages.split(arguments.micro_batch), strict=True):
        with autocast():
            logits = model(rows[:, :-1], logits_to_keep=new, use_cache=False).logits
            losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, -new:].flatten(), reduction="none")
        ((losses.reshape(-1, new) * weights).sum() / (len(ids) * new)).backward()
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimiser.step()
    mark()


if __name__ == "__main__":
    peer.main(__doc__, step)
