"""Log-probabilities of a real model in f32 against transformers. Too large for CI: SmolLM3-3B takes 14 GiB.

Arguments: HUB_ID
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from compare import MESSAGES, logprobs, write_chats
from models import load, run

LIMIT = 1e-4


def split(tokenizer, messages):
    options = {"enable_thinking": False, "return_dict": False}
    prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, **options)
    reply = tokenizer.apply_chat_template(messages, **options)[len(prompt) :]
    return prompt, reply[: reply.index(tokenizer.eos_token_id) + 1]


def main(backbone):
    with tempfile.TemporaryDirectory() as folder:
        scores = run("stretch", "score", "--backbone", backbone, "--data", write_chats(Path(folder)), "--device", "cpu")
    ours = [json.loads(line) for line in scores.splitlines()]
    tokenizer, reference = transformers.AutoTokenizer.from_pretrained(backbone), load(backbone)
    chats = [split(tokenizer, chat) for chat in MESSAGES]
    assert [line["ids"] for line in ours] == [reply for _, reply in chats]
    with torch.no_grad():
        theirs = torch.cat([logprobs(reference, tokenizer, *chat) for chat in chats])
    gaps = (theirs - torch.tensor([logprob for line in ours for logprob in line["logprobs"]])).abs()
    print(f"largest gap {gaps.max():.1e} and mean {gaps.mean():.1e}, over {len(gaps)} tokens")
    assert gaps.max() < LIMIT


if __name__ == "__main__":
    main(sys.argv[1])
