"""Random small models, saved by transformers, with non-zero adapters saved by PEFT."""

import json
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

# Each is shorter than the longest prompts and answers of the tests.
WINDOW, SHORT_CONTEXT = 20, 90
# Each holds a text model and a vision tower, as the published checkpoints do.
TOWERS = {
    "gemma3": {"model_type": "siglip_vision_model", "num_hidden_layers": 1, "image_size": 16, "patch_size": 1},
    "qwen3_5": {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 4, "patch_size": 2},
}


def run(program, *arguments):
    done = subprocess.run([PROGRAMS / program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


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
    alternating = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
    gemma = {**alternating, "head_dim": 24, "query_pre_attn_scalar": 40}
    factors = {"short_factor": [1 + pair / 9 for pair in range(6)], "long_factor": [1.5**pair for pair in range(6)]}
    phi = {"partial_rotary_factor": 0.75, "original_max_position_embeddings": SHORT_CONTEXT}
    hybrid = {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 24,
        "head_dim": 32,
    }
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
        "mistral-window": ("mistral", {"sliding_window": WINDOW}),
        "gemma3": ("gemma3", {**gemma, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
        "olmo2": ("olmo2", {}),
        "olmo3": ("olmo3", {**alternating, "rope_scaling": yarn}),
        "phi3": ("phi3", {**phi, "rope_scaling": {"type": "longrope", **factors}, "tie_word_embeddings": True}),
        "qwen3.5": ("qwen3_5", hybrid),
        # The widths of head that a GPU's fast kernels take.
        "head-64": ("llama", {"head_dim": 64, "num_attention_heads": 8}),
        "head-128": ("qwen3", {"head_dim": 128}),
        "window-128": ("olmo3", {**alternating, "head_dim": 128}),
        "gemma3-256": ("gemma3_text", {**gemma, "head_dim": 256, "query_pre_attn_scalar": 256}),
        "qwen3.5-256": ("qwen3_5_text", {**hybrid, "head_dim": 256, "tie_word_embeddings": True}),
        "yarn": ("qwen2", {"rope_parameters": yarn}),
        "smollm3-yarn": ("smollm3", {"no_rope_layers": [0, 1], "rope_parameters": tuned_yarn}),
    }[family]
    config = {**shared, **own}
    if model_type in TOWERS:
        tower = {"hidden_size": 24, "intermediate_size": 8, **TOWERS[model_type]}
        config = {"text_config": config, "vision_config": tower}
    return transformers.AutoConfig.for_model(model_type, **config)


def random_model(family, tokenizer):
    config = random_config(family, tokenizer)
    models = (
        transformers.AutoModelForImageTextToText if config.model_type in TOWERS else transformers.AutoModelForCausalLM
    )
    model = models.from_config(config)
    for name, parameter in model.named_parameters():
        # A norm's weight starts at 1, or at 0 in a family that adds 1 to it.
        torch.nn.init.normal_(parameter, parameter.mean().item() if "norm" in name else 0.0, 0.15)
        if name.endswith("A_log"):
            # From a head that remembers hundreds of tokens to one that forgets within a few, as in the real models.
            parameter.data = torch.linspace(-5, 1, len(parameter))
    return model.to(torch.bfloat16 if family == "qwen2" else torch.float32)


def load(backbone, adapter=None, dtype=torch.float32, models=transformers.AutoModelForCausalLM):
    model = models.from_pretrained(backbone, dtype=dtype)
    return peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).eval() if adapter else model


def save_random_adapter(backbone, folder, spread, target_modules="all-linear", **options):
    config = peft.LoraConfig(r=5, lora_alpha=12, target_modules=target_modules, task_type="CAUSAL_LM", **options)
    base = load(backbone)
    if base.config.model_type == "gemma3":
        config.exclude_modules = r".*vision_tower.*"
    model = peft.get_peft_model(base, config)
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
