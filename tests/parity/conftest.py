import pytest
import torch
import transformers
from models import save_random_adapter, save_random_model

FAMILIES = [
    "qwen2",
    "llama",
    "qwen3",
    "smollm3",
    "mistral",
    "mistral-window",
    "gemma3",
    "olmo2",
    "olmo3",
    "phi3",
    "qwen3.5",
]


@pytest.fixture(scope="session", params=[*FAMILIES, "yarn", "smollm3-yarn", "smollm2"])
def model(request, tmp_path_factory):
    """The backbone, an adapter for it, and its tokenizer."""
    adapter = tmp_path_factory.mktemp("adapter")
    if request.param == "smollm2":
        torch.manual_seed(0)
        backbone = "HuggingFaceTB/SmolLM2-135M-Instruct"
        save_random_adapter(backbone, adapter, 0.01)
        return backbone, adapter, transformers.AutoTokenizer.from_pretrained(backbone)
    backbone = tmp_path_factory.mktemp(request.param)
    return backbone, adapter, save_random_model(request.param, backbone, adapter)
