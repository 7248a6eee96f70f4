"""An export splits text as training did, whichever class of tokenizer its base names."""

import json

import pytest
import tokenizers
import transformers
from models import edit_json, run, save_random_model

TEXT = "Done.\nNext"


def join_stop_and_line_end(backbone):
    """OLMo's tokenizer.json makes one token of the two, where GPT-2's class keeps them apart."""
    definition = json.loads((backbone / "tokenizer.json").read_text())
    definition["pre_tokenizer"]["use_regex"] = False
    vocabulary = definition["model"]["vocab"]
    vocabulary[".Ċ"] = vocabulary.pop("ÿ")
    definition["model"]["merges"] = [[".", "Ċ"]]
    (backbone / "tokenizer.json").write_text(json.dumps(definition))


@pytest.mark.parametrize("export_flags", [[], ["--merge"]])
@pytest.mark.parametrize(
    ("family", "named_class", "padding_side"),
    [("olmo2", "GPT2Tokenizer", "right"), ("llama", "GPT2Tokenizer", "right"), ("gemma3", "GemmaTokenizer", "left")],
)
def test_an_export_follows_tokenizer_json(family, named_class, padding_side, export_flags, tmp_path):
    backbone, trained, exported = tmp_path / "base", tmp_path / "run", tmp_path / "exported"
    save_random_model(family, backbone, tmp_path / "adapter")
    join_stop_and_line_end(backbone)
    edit_json(backbone / "tokenizer_config.json", tokenizer_class=named_class)
    start = ["--stop-after", 0, "--set", "eval.size=0", "--set", "warmup.steps=0"]
    run("stretch-train", "--domain", "or", "--backbone", backbone, "--out", trained, *start)
    run("stretch", "export", trained, "--out", exported, *export_flags)

    as_trained = tokenizers.Tokenizer.from_file(str(backbone / "tokenizer.json")).encode(TEXT)
    assert ".Ċ" in as_trained.tokens
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    assert tokenizer.encode(TEXT) == as_trained.ids
    assert tokenizer.padding_side == padding_side
