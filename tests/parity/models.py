"""Random small models, saved by transformers, with non-zero adapters saved by PEFT."""

import os
import subprocess
from pathlib import Path

import peft
import tokenizers
import torch
import transformers

PROGRAMS = Path(os.environ.get("STRETCH_BUILD_DIR", Path(__file__).parents[2] / "target" / "debug"))
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<start>{{ m.role }}\n{{ m.content | trim }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
SIZES = {"hidden_size": 64, "intermediate_size": 104, "num_hidden_layers": 2, "max_position_embeddings": 1024}


def run(program, *arguments):
    done = subprocess.run([PROGRAMS / program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<bos>", "<start>", "<end>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<bos>", eos_token="<end>", pad_token="<end>", chat_template=TEMPLATE
    )


def random_config(family, tokenizer):
    shared = {
        **SIZES,
        "vocab_size": len(tokenizer),
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    scaled = {"rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
    llama3 = {**scaled, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    yarn = {**scaled, "rope_type": "yarn", "original_max_position_embeddings": 128}
    tuned_yarn = {**yarn, "beta_fast": 8, "beta_slow": 2, "mscale": 1.0, "mscale_all_dim": 0.5, "truncate": False}
    model_type, own = {
        # Like the real one: biases, an untied head with padding rows, and bf16 shards.
        "qwen2": ("qwen2", {"vocab_size": len(tokenizer) + 13}),
        "llama": (
            "llama",
            {"num_key_value_heads": 1, "head_dim": 24, "tie_word_embeddings": True, "rope_parameters": llama3},
        ),
        "qwen3": ("qwen3", {"head_dim": 40, "tie_word_embeddings": True}),
        "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
        "mistral": ("mistral", {"head_dim": 24, "sliding_window": None}),
        # The widths of head that a GPU's fast kernels take.
        "head-64": ("llama", {"head_dim": 64, "num_attention_heads": 8}),
        "head-128": ("qwen3", {"head_dim": 128}),
        "yarn": ("qwen2", {"rope_parameters": yarn}),
        "smollm3-yarn": ("smollm3", {"no_rope_layers": [0, 1], "rope_parameters": tuned_yarn}),
    }[family]
    return transformers.AutoConfig.for_model(model_type, **{**shared, **own})


def random_model(family, tokenizer):
    config = random_config(family, tokenizer)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, 1.0 if "norm" in name else 0.0, 0.15)
    return model.to(torch.bfloat16 if family == "qwen2" else torch.float32)


def load(backbone, adapter=None, dtype=torch.float32):
    model = transformers.AutoModelForCausalLM.from_pretrained(backbone, dtype=dtype)
    return peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).eval() if adapter else model


def save_random_adapter(backbone, folder, spread, target_modules="all-linear", **options):
    config = peft.LoraConfig(r=5, lora_alpha=12, target_modules=target_modules, task_type="CAUSAL_LM", **options)
    model = peft.get_peft_model(load(backbone), config)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, 0.0, spread)
    model.save_pretrained(folder)


def save_random_model(family, backbone, adapter):
    """Returns the tokenizer."""
    torch.manual_seed(0)
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained(backbone)
    random_model(family, tokenizer).save_pretrained(backbone, max_shard_size="100KB")
    save_random_adapter(backbone, adapter, 0.1)
    return tokenizer
