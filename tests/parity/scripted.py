"""A model that follows a script, so that any trainer draws the same episodes from it.

Its reply depends only on a cue: the last character of the message before, which the template repeats.
"""

import torch
import transformers
from models import byte_tokenizer

TEMPLATE = (
    "{% if tools %}<start>tools\n{{ tools | tojson }}<end>{% endif %}"
    "{% for m in messages %}<start>{{ m.role }}"
    "{% if m.role == 'assistant' %}{{ (messages[loop.index0 - 1].content | string)[-1] }}{% else %} {% endif %}"
    "{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant{{ (messages[-1].content | string)[-1] }}{% endif %}"
)
WIDTH = 32


def save_scripted_model(replies_by_cue, folder, ends=("<end>",)):
    """Each reply is one token, and after any token that is no cue comes the last of `ends`. Returns the tokenizer."""
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"eos_token": ends[0], "extra_special_tokens": list(ends[1:])})
    end_ids = tokenizer.convert_tokens_to_ids(list(ends))
    tokenizer.chat_template = TEMPLATE
    tokenizer.add_tokens(list(replies_by_cue.values()))
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=8192,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=end_ids,
    )
    model = transformers.LlamaForCausalLM(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.constant_(parameter, float("norm" in name))
    embeddings = model.model.embed_tokens.weight.data
    head = model.lm_head.weight.data
    embeddings[:, 0] = 1.0
    head[end_ids[-1], 0] = 10.0
    for place, (cue, reply) in enumerate(replies_by_cue.items(), 1):
        embeddings[tokenizer.convert_tokens_to_ids(cue)] = torch.eye(WIDTH)[place]
        head[tokenizer.convert_tokens_to_ids(reply), place] = 10.0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer
