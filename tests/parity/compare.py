"""The same log-probabilities and gradients, from stretch and from PyTorch."""

import json
import random

import torch
from models import run
from safetensors.torch import load_file

CHATS = [
    [("user", "Hi"), ("assistant", "Hello there.")],
    [("system", "Write the linear program."), ("user", "Chairs earn $3. " * 18), ("assistant", "max: 3x; x <= 4;")],
    [("user", "Café?"), ("assistant", "Oui."), ("user", "And 2 + 2?"), ("assistant", "It is 4 — naïvely.")],
]
MESSAGES = [[{"role": role, "content": content} for role, content in chat] for chat in CHATS]


TEMPERATURE, CLIP = 0.7, 0.2
# As ratios, two of these are past the clip, and the last is truncated.
SAMPLER_GAPS = [-0.4, 0.0, 0.1, 0.5, 1.0]

# Of each group: the prompt's tokens, those that its answers start with, and the rest of each answer's.
SHORT_GROUPS = [(3, 0, [1, 6, 4]), (40, 2, [5, 2]), (7, 0, [9])]
# The last has a prompt and an answer that are longer than a delta net's chunk and a tile of keys.
GROUPS = [*SHORT_GROUPS, (70, 0, [66, 3])]


def write_chats(folder):
    path = folder / "chats.jsonl"
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in MESSAGES))
    return path


def split(tokenizer, messages):
    prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, return_dict=False)
    reply = tokenizer.apply_chat_template(messages, return_dict=False)[len(prompt) :]
    return prompt, reply[: reply.index(tokenizer.eos_token_id) + 1]


def next_logits(reference, ids):
    """After each token, as `generate` would have them: with LongRoPE, early tokens do not get the long angles."""
    logits = reference(torch.tensor([ids], device=reference.device)).logits[0]
    short_context = getattr(reference.config, "original_max_position_embeddings", len(ids))
    if len(ids) <= short_context:
        return logits
    return torch.cat([next_logits(reference, ids[:short_context]), logits[short_context:]])


def logprobs(reference, tokenizer, prompt, reply, temperature=1.0):
    logits = next_logits(reference, prompt + reply[:-1])[len(prompt) - 1 :, : len(tokenizer)].cpu().double()
    return (logits / temperature).log_softmax(-1)[range(len(reply)), reply]


def their_scores(reference, tokenizer):
    return torch.cat([logprobs(reference, tokenizer, *split(tokenizer, chat)).detach() for chat in MESSAGES])


def our_scores(tokenizer, chats, *arguments):
    lines = [json.loads(line) for line in run("stretch", "score", "--data", chats, *arguments).splitlines()]
    assert [line["ids"] for line in lines] == [split(tokenizer, chat)[1] for chat in MESSAGES]
    return torch.tensor([logprob for line in lines for logprob in line["logprobs"]], dtype=torch.float64)


def random_groups(reference, tokenizer, log_ratios, sampler_gaps=(0.0,), sizes=SHORT_GROUPS):
    """Prompts, each with its answers' ids, advantage, and log-probabilities before the step and in the sampler."""
    draw, groups = random.Random(0), []
    draw_gap = random.Random(1)
    for prompt_length, shared, lengths in sizes:
        prompt, answers = draw.choices(range(len(tokenizer)), k=prompt_length), []
        opening = draw.choices(range(len(tokenizer)), k=shared)
        for length in lengths:
            ids = opening + draw.choices(range(len(tokenizer)), k=length)
            now = logprobs(reference, tokenizer, prompt, ids, TEMPERATURE).tolist()
            advantage = draw.gauss(0, 1)
            before = [logprob - draw.choice(log_ratios) for logprob in now]
            answers.append((ids, advantage, before, [logprob - draw_gap.choice(sampler_gaps) for logprob in before]))
        groups.append((prompt, answers))
    return groups


def their_gradients(reference, tokenizer, groups, per_sequence=False, kl=0.0):
    losses = []
    for prompt, answers in groups:
        for ids, advantage, before, sampled in answers:
            now = logprobs(reference, tokenizer, prompt, ids, TEMPERATURE)
            divergence = torch.zeros_like(now)
            if kl:
                with torch.no_grad(), reference.disable_adapter():
                    base = logprobs(reference, tokenizer, prompt, ids, TEMPERATURE)
                divergence = (base - now).exp() - (base - now) - 1
            log_ratio = now - torch.tensor(before)
            weight = (torch.tensor(before) - torch.tensor(sampled)).exp().clamp(max=2)
            if per_sequence:
                # The sequence's ratio, with each token's part of its gradient weighted.
                weighted = (weight * (now - now.detach())).sum(0, keepdim=True)
                log_ratio, divergence = log_ratio.detach().sum() + weighted, divergence.sum(0, keepdim=True)
                weight = 1
            ratio = log_ratio.exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
            losses.append(kl * divergence - weight * gain)
    torch.cat(losses).mean().backward()
    return {name.replace(".default", ""): p.grad.cpu() for name, p in reference.named_parameters() if p.requires_grad}


def our_gradients(device, precision, backbone, adapter, groups, folder, per_sequence=False, kl=0.0, clip=(CLIP, CLIP)):
    loss = {"temperature": TEMPERATURE, "clip": clip, "per_sequence": per_sequence, "kl": kl}
    (folder / "groups.json").write_text(json.dumps({**loss, "groups": groups}))
    run("examples/gradient", device, precision, backbone, adapter, folder / "groups.json", folder)
    return load_file(folder / "adapter_model.safetensors")


def in_text_model(tensors):
    return {name.replace("language_model.", ""): tensor for name, tensor in tensors.items()}


def relative_errors(actual, expected):
    actual, expected = in_text_model(actual), in_text_model(expected)
    assert actual.keys() == expected.keys()
    return torch.stack([(actual[name] - gradient).norm() / gradient.norm() for name, gradient in expected.items()])
