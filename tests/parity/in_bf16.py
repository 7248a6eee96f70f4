"""stretch in bf16 on a device, against transformers and PEFT in f32. Prints one JSON line; needs no pytest.

Arguments: cpu|cuda FAMILY..., as `random_config` in models.py names them

No fixed tolerance suits bf16, so PyTorch runs in it too, on the same device. Ours may be twice as far off as that.
"""

import json
import sys
import tempfile
from pathlib import Path

import compare
import torch
from models import load, run, save_random_model


def measure(device, family, folder):
    backbone, adapter = folder / "model", folder / "adapter"
    tokenizer = save_random_model(family, backbone, adapter)
    exact, rounded = load(backbone, adapter), load(backbone, adapter, torch.bfloat16).to(device)
    model = ["--backbone", backbone, "--device", device]

    scores, chats = compare.their_scores(exact, tokenizer), compare.write_chats(folder)
    ours = compare.our_scores(tokenizer, chats, *model, "--adapter", adapter, "--precision", "bf16")
    rounding = (compare.their_scores(rounded, tokenizer) - scores).abs().mean()

    # On policy, so that rounding seldom moves a ratio across the clip.
    groups = compare.random_groups(exact, tokenizer, [0.0])
    gradients = compare.their_gradients(exact, tokenizer, groups)
    both = [
        compare.our_gradients(device, "bf16", backbone, adapter, groups, folder),
        compare.their_gradients(rounded, tokenizer, groups),
    ]
    step = json.loads(run("stretch", "bench", *model, "--new-tokens", 40, "--set", "memory.reuse_gib=0", "--json"))
    errors = {
        "mean_logprob_error": [(ours - scores).abs().mean(), rounding],
        "largest_gradient_error": [compare.relative_errors(actual, gradients).max() for actual in both],
        "sampler_trainer_gap": [step["logprob_gap"], rounding],
    }
    return {name: {"stretch": float(mine), "pytorch": float(theirs)} for name, (mine, theirs) in errors.items()}


if __name__ == "__main__":
    device, *families = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        reports = {family: measure(device, family, Path(scratch) / family) for family in families}
    print(json.dumps(reports, allow_nan=False))
    errors = [error for report in reports.values() for error in report.values()]
    sys.exit(not errors or not all(error["stretch"] <= 2 * error["pytorch"] for error in errors))
