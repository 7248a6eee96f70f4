"""Makes the model of one of the lab's tasks: `python pretrain.py letters` writes models/letters.

It has 0.6 million parameters. It solves the task's short questions, and writes such questions when asked.
"""

import importlib
import random
import sys
from pathlib import Path
from types import ModuleType

import tokenizers
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

END = "<end>"
CONTROL_TOKENS = [END, "<system>", "<user>", "<assistant>"]
TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}>{{ message.content }}"
    "{% if message.role == 'assistant' %}<end>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
LAYERS = 4
BATCH = 32
# One example in so many is the Scaffolder's.
SCAFFOLDER_EVERY = 4
RATE = 2e-3
IGNORED = -100


def tokenizer_of(task: ModuleType) -> transformers.PreTrainedTokenizerFast:
    """Each character is a token. W asks for a question, and R for an answer."""
    tokens = [*CONTROL_TOKENS, *task.ALPHABET, "R", "W"]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({token: index for index, token in enumerate(tokens)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    core.add_special_tokens(CONTROL_TOKENS)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, chat_template=TEMPLATE)


def untrained_model(vocabulary: int) -> transformers.SmolLM3ForCausalLM:
    """No layer has RoPE. With it, solving one length did not bring the next within reach."""
    config = transformers.SmolLM3Config(
        vocab_size=vocabulary,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=LAYERS,
        no_rope_layers=[0] * LAYERS,
        num_attention_heads=4,
        num_key_value_heads=4,
        max_position_embeddings=256,
        tie_word_embeddings=False,
        bos_token_id=None,
        pad_token_id=None,
        eos_token_id=CONTROL_TOKENS.index(END),
    )
    return transformers.SmolLM3ForCausalLM(config)


def exchange(task: ModuleType, source: random.Random, is_scaffolders: bool) -> tuple[list[dict[str, str]], str]:
    """A question's first character is its context, and the Scaffolder writes the rest."""
    text = task.first_question(source)
    if is_scaffolders:
        return task.scaffolder_prompt(text[0]), text[1:]
    return task.learner_prompt(task.posed(text)), task.solution(text)


def main(name: str) -> None:
    task = importlib.import_module(name)
    tokenizer = tokenizer_of(task)
    source = random.Random(0)
    torch.manual_seed(0)
    model = untrained_model(len(tokenizer))
    optimiser = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=task.PRETRAINING_STEPS, pct_start=0.1)
    for step in range(task.PRETRAINING_STEPS):
        ids, labels = [], []
        for row in range(BATCH):
            chat, reply = exchange(task, source, row % SCAFFOLDER_EVERY == 0)
            prompt_ids = tokenizer.encode(
                tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
            )
            reply_ids = tokenizer.encode(reply + END)
            ids.append(torch.tensor(prompt_ids + reply_ids))
            labels.append(torch.tensor([IGNORED] * len(prompt_ids) + reply_ids))
        with torch.autocast("cpu", torch.bfloat16):
            padded_labels = pad_sequence(labels, batch_first=True, padding_value=IGNORED)
            loss = model(pad_sequence(ids, batch_first=True), labels=padded_labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    folder = Path(__file__).parent / "models" / name
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(sys.argv[1])
