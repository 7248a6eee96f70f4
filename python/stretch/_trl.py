"""TRL's arguments as our settings. Each that cannot be honoured is named, in an error or in a warning."""

from __future__ import annotations

import dataclasses
import enum
import os
import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from ._program import StretchError


class GRPOConfig(SimpleNamespace):
    """Takes the keywords of TRL's, so that a script needs no TRL. What is left out has TRL's default."""

    def __init__(self, output_dir: str | os.PathLike[str] | None = None, **keywords: Any) -> None:
        super().__init__(output_dir=output_dir, **keywords)


# GRPOTrainer's arguments, and ours.
OF_THE_TRAINER = {
    "train_dataset": "data",
    "reward_funcs": "reward",
    "eval_dataset": "eval_data",
    "environment_factory": "environment",
}
SAME_VALUE = {
    "learning_rate": "optim.lr",
    "weight_decay": "optim.weight_decay",
    "adam_epsilon": "optim.epsilon",
    "max_grad_norm": "optim.max_gradient_norm",
    "warmup_ratio": "optim.ramp",
    "beta": "optim.kl",
    "epsilon": "optim.clip",
    "epsilon_high": "optim.clip_high",
    "entropy_coef": "optim.entropy",
    "mask_truncated_completions": "optim.mask_cut_off",
    "num_generations": "stretch.m",
    "max_completion_length": "sampling.max_new_tokens",
    "max_prompt_length": "sampling.max_prompt_tokens",
    "temperature": "sampling.temperature",
    "reward_weights": "grpo.weights",
    "save_total_limit": "checkpoint.keep",
    "run_name": "wandb.name",
    "seed": "seed",
}
CHOICES: dict[str, tuple[str, dict[Any, Any]]] = {
    "lr_scheduler_type": (
        "optim.schedule",
        {"linear": "linear", "cosine": "cosine", "constant": "constant", "constant_with_warmup": "constant"},
    ),
    "loss_type": ("optim.loss", {"dapo": "token", "dr_grpo": "constant"}),
    "scale_rewards": (
        "optim.advantages",
        {"group": "standardised", True: "standardised", "none": "centred", False: "centred"},
    ),
    "bf16": ("precision", {True: "bf16", False: "f32"}),
    "use_cpu": ("device", {True: "cpu", False: None}),
}
# TRL 1.20's, where ours differ. They hold for a GRPOConfig, and not for bare keywords.
DEFAULTS = {
    "learning_rate": 1e-6,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0,
    "num_train_epochs": 3,
    "max_completion_length": 512,
    "seed": 42,
}
BATCH = {"per_device_train_batch_size", "gradient_accumulation_steps", "generation_batch_size", "steps_per_generation"}
# Each is read by a method of `Translation`.
OTHERS = BATCH | {
    *("adam_beta1", "adam_beta2", "warmup_steps", "max_steps", "num_train_epochs", "save_steps", "output_dir"),
    *("report_to", "chat_template_kwargs", "generation_kwargs", "max_tool_calling_iterations", "optim"),
}
# What is learned depends on these, and we have only this value.
FIXED = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": None,
    "repetition_penalty": 1.0,
    "num_iterations": 1,
    "delta": None,
    "importance_sampling_level": "token",
    "multi_objective_aggregation": "sum_then_normalize",
    "sync_ref_model": False,
    "top_entropy_quantile": 1.0,
    "use_adaptive_entropy": False,
    "off_policy_mask_threshold": None,
    "shuffle_dataset": True,
    "lr_scheduler_kwargs": None,
    "resume_from_checkpoint": None,
}
# These are about speed, logs, saving and the hub. Names that begin so are ignored, with a warning.
WITHOUT_EFFECT = (
    *("vllm_", "use_vllm", "use_liger", "liger_", "use_transformers_", "transformers_", "cache_", "use_cache"),
    *("gradient_checkpointing", "activation_checkpointing", "torch_", "tf32", "fp16", "bf16_", "pad_to_", "ds3_"),
    *("dataloader_", "ddp_", "fsdp", "deepspeed", "accelerator_", "local_rank", "auto_find_", "model_init_kwargs"),
    *("log", "disable_", "num_completions_to_print", "debug", "project", "trackio_", "include_", "skip_memory"),
    *(
        "save_",
        "overwrite_output_dir",
        "hub_",
        "push_to_hub",
        "eval_",
        "do_",
        "per_device_eval_",
        "num_generations_eval",
    ),
    *("load_best_", "metric_for_best", "greater_is_better", "remove_unused_columns", "trust_remote_code", "data_seed"),
)
ALL_PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}
LORA_VARIANTS = ("use_dora", "use_rslora", "modules_to_save", "layers_to_transform", "rank_pattern", "alpha_pattern")


def is_trl_keyword(name: str, value: Any) -> bool:
    is_ours = isinstance(value, Mapping) and name == "optim"
    return not is_ours and (name in {*SAME_VALUE, *CHOICES, *OTHERS, *FIXED} or name.startswith(WITHOUT_EFFECT))


def plain_value(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


def chosen_in(config: Any) -> dict[str, Any]:
    """Of TRL's own class, what differs from one that was given nothing."""
    config_class: Any = type(config)
    if not dataclasses.is_dataclass(config):
        return dict(vars(config))
    bare = config_class(use_cpu=True, bf16=False)
    names = [field.name for field in dataclasses.fields(config) if not field.name.startswith("_")]
    is_read = {*SAME_VALUE, *CHOICES, *OTHERS}.__contains__
    values = {name: getattr(config, name) for name in names}
    chosen = {
        name: value for name, value in values.items() if is_read(name) or repr(value) != repr(getattr(bare, name))
    }
    # It fills these in by itself.
    for name in ("dataloader_pin_memory", "logging_dir", "pad_to_multiple_of"):
        chosen.pop(name, None)
    return chosen | ({"output_dir": None} if chosen["output_dir"] == bare.output_dir else {})


class Translation:
    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}
        self.settings: dict[str, Any] = {}
        self.refused: list[str] = []
        self.ignored: list[str] = []

    def read(self, given: dict[str, Any], is_config: bool) -> None:
        """A whole config also has TRL's defaults."""
        chosen = {name: plain_value(value) for name, value in given.items() if value is not None}
        trl = (DEFAULTS if is_config else {}) | chosen
        for name, value in trl.items():
            self.read_one(name, value)
        self.read_schedule(trl)
        self.read_sampling(trl, is_config)
        self.read_output(trl)
        if is_config or trl.keys() & BATCH:
            self.read_batch(trl)

    def read_one(self, name: str, value: Any) -> None:
        if name in SAME_VALUE:
            self.settings[SAME_VALUE[name]] = value
        elif name in CHOICES:
            ours, values = CHOICES[name]
            self.settings[ours] = values.get(value)
            if value not in values:
                self.refused.append(f"{name}={value!r}, which can be {' or '.join(map(repr, values))}")
        elif name in FIXED:
            if value != FIXED[name] and (value or FIXED[name]):
                self.refused.append(f"{name}={value!r}, which can only be {FIXED[name]!r}")
        elif name not in OTHERS:
            (self.ignored if name.startswith(WITHOUT_EFFECT) else self.refused).append(name)

    def read_schedule(self, trl: dict[str, Any]) -> None:
        if trl.keys() & {"adam_beta1", "adam_beta2"}:
            self.settings["optim.betas"] = [trl.get("adam_beta1", 0.9), trl.get("adam_beta2", 0.999)]
        optimiser = trl.get("optim", "adamw_torch")
        if not optimiser.startswith("adamw_torch"):
            (self.ignored if "adamw" in optimiser else self.refused).append(
                f"optim={optimiser!r} (AdamW in f32 is used)"
            )
        warmup = trl.get("warmup_steps")
        if trl.get("lr_scheduler_type") == "constant":
            self.settings["optim.ramp"] = 0.0
        elif warmup is not None and warmup >= 1:
            self.settings["optim.ramp_steps"] = int(warmup)
        elif warmup is not None:
            self.settings["optim.ramp"] = warmup or trl.get("warmup_ratio", 0.0)
        epochs = trl.get("num_train_epochs")
        if trl.get("max_steps", -1) > 0:
            self.settings["steps"] = trl["max_steps"]
        elif epochs is not None and epochs == int(epochs):
            self.settings["epochs"] = int(epochs)
        elif epochs is not None:
            self.refused.append(f"num_train_epochs={epochs}, which must be whole; give max_steps")

    def read_sampling(self, trl: dict[str, Any], is_config: bool) -> None:
        of_template = dict(trl.get("chat_template_kwargs", {}))
        self.settings["sampling.thinking"] = of_template.pop("enable_thinking", "template" if is_config else None)
        of_generation = dict(trl.get("generation_kwargs", {}))
        stop = of_generation.pop("stop_strings", None) or of_generation.pop("stop", None)
        self.settings["sampling.stop"] = [stop] if isinstance(stop, str) else stop
        self.refused += [f"chat_template_kwargs[{name!r}]" for name in of_template]
        self.refused += [f"generation_kwargs[{name!r}]" for name in of_generation]
        if "max_tool_calling_iterations" in trl:
            self.settings["custom.max_turns"] = trl["max_tool_calling_iterations"] + 1

    def read_output(self, trl: dict[str, Any]) -> None:
        self.arguments["out"] = trl.get("output_dir")
        if trl.get("save_steps", 1) < 1:
            self.ignored.append("save_steps as a share")
        elif "save_steps" in trl:
            self.settings["checkpoint.every"] = int(trl["save_steps"])
        targets = trl.get("report_to", [])
        for target in [targets] if isinstance(targets, str) else targets:
            if target == "wandb":
                self.settings["wandb.project"] = os.environ.get("WANDB_PROJECT", "huggingface")
            elif target not in ("none", "tensorboard"):
                self.ignored.append(f"report_to={target!r}")

    def read_batch(self, trl: dict[str, Any]) -> None:
        """As for one process of TRL, which counts completions where we count prompts."""
        at_once = trl.get("per_device_train_batch_size", 8)
        of_update = at_once * trl.get("gradient_accumulation_steps", 1)
        of_pass = trl.get("generation_batch_size") or at_once * trl.get("steps_per_generation", 0) or of_update
        group = trl.get("num_generations", 8)
        if min(of_update, group) < 1 or of_update % group or of_pass % of_update:
            self.refused.append(
                f"updates of {of_update} completions (per_device_train_batch_size x gradient_accumulation_steps), "
                f"which must hold whole groups of num_generations={group}, and divide the {of_pass} of a pass"
            )
            return
        self.settings["stretch.contexts_per_step"] = of_update // group
        self.settings["sampling.steps_per_pass"] = of_pass // of_update

    def read_lora(self, lora: Any) -> None:
        if not hasattr(lora, "lora_alpha"):
            self.refused.append(f"peft_config of the class {type(lora).__name__}")
            return
        self.settings |= {"lora.rank": lora.r, "lora.alpha": lora.lora_alpha}
        self.refused += [f"peft_config.{name}" for name in LORA_VARIANTS if getattr(lora, name, None)]
        if lora.lora_dropout:
            self.ignored.append("peft_config.lora_dropout")
        if lora.target_modules != "all-linear" and set(lora.target_modules or ()) != ALL_PROJECTIONS:
            self.ignored.append("peft_config.target_modules (every projection is trained)")

    def read_model(self, model: Any) -> None:
        if isinstance(model, (str, os.PathLike)):
            self.arguments["backbone"] = model
        elif hasattr(model, "peft_config") or not getattr(model, "name_or_path", ""):
            self.refused.append("a model that was changed in memory; save it, and give its folder or `adapter`")
        else:
            self.arguments["backbone"] = model.name_or_path

    def report(self) -> None:
        if self.refused:
            raise StretchError("these arguments are unknown, or cannot be honoured:\n  " + "\n  ".join(self.refused), 2)
        if self.ignored:
            warnings.warn(f"stretch ignores these arguments of TRL: {', '.join(self.ignored)}", stacklevel=4)


def translate(more: dict[str, Any], config: Any) -> Translation:
    """Takes TRL's arguments out of `more`. `config` is a GRPOConfig, or None."""
    found = Translation()
    keywords = {name: more.pop(name) for name, value in list(more.items()) if is_trl_keyword(name, value)}
    found.read((chosen_in(config) if config is not None else {}) | keywords, config is not None)
    found.arguments |= {ours: more.pop(theirs) for theirs, ours in OF_THE_TRAINER.items() if theirs in more}
    if (model := more.pop("model", None)) is not None:
        found.read_model(model)
    if (lora := more.pop("peft_config", None)) is not None:
        found.read_lora(lora)
    elif config is not None:
        found.ignored.append("peft_config=None (a LoRA adapter is trained all the same, and needs a higher rate)")
    template = getattr(more.pop("processing_class", None), "chat_template", None)
    found.settings["sampling.chat_template"] = template if isinstance(template, str) else None
    unusable = ("callbacks", "optimizers", "reward_processing_classes", "rollout_func")
    found.refused += [name for name in unusable if more.pop(name, None)]
    found.report()
    return found
