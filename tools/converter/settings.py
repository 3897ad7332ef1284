"""The old run's architecture and data as flags, and its recipe and counters as we store them."""

from .archive import Fields, Refusal
from .old_checkpoint import WAY_OUT, OldCheckpoint, OptimizerFacts, has_experts

# Upstream's `args` whose flag has the same name.
VALUES = [
    "num_layers",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "kv_channels",
    "ffn_hidden_size",
    "max_position_embeddings",
    "seq_length",
    "normalization",
    "layernorm_epsilon",
    "hidden_dropout",
    "attention_dropout",
    "init_method_std",
    "make_vocab_size_divisible_by",
]
SWITCHES = [
    "use_rotary_position_embeddings",
    "untie_embeddings_and_output_weights",
    "apply_residual_connection_post_layernorm",
]
EXPERT_VALUES = [
    "expert_interval",
    "topk",
    "mlp_type",
    "moe_loss_coeff",
    "moe_train_capacity_factor",
    "moe_eval_capacity_factor",
    "moe_min_capacity",
]
DATA_VALUES = ["data_file_list", "split", "train_data_exact_num_epochs"]
DATA_LISTS = ["data_path", "train_data_path"]
DATA_SWITCHES = [
    "shuffle_sample_in_corpus",
    "blend_sample_in_corpus",
    "eod_mask_loss",
    "reset_attention_mask",
    "reset_position_ids",
]

OPTIMIZERS = {
    **dict.fromkeys(["adam", "adamw", "apex.adam"], "adam"),
    **dict.fromkeys(["sgd", "apex.sgd"], "sgd"),
    **dict.fromkeys(["ds.fusedlamb", "ipex.lamb", "ipex.fusedlamb"], "lamb"),
    "sophiag": "lion",
}

# Our suffixes for an optimizer's tensors, and PyTorch's keys.
MOMENTS = {".first_moment": "exp_avg", ".second_moment": "exp_avg_sq"}
STATES = {
    "adam": MOMENTS,
    "lamb": MOMENTS,
    "lion": {".first_moment": "exp_avg"},
    "sgd": {".velocity": "momentum_buffer"},
}

# The keys of our recipe, and those of the scheduler's state.
SCHEDULE = {
    "peak_rate": "max_lr",
    "floor_rate": "min_lr",
    "decay_style": "lr_decay_style",
    "warmup_samples": "lr_warmup_steps",
    "decay_samples": "lr_decay_steps",
    "weight_decay_style": "wd_incr_style",
    "weight_decay": "end_wd",
    "start_weight_decay": "start_wd",
    "weight_decay_samples": "wd_incr_steps",
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_flags(args: Fields, names: list[str]) -> list[str]:
    return [f"{_flag(name)}={args[name]}" for name in names if args.get(name) is not None]


def _switch_flags(args: Fields, names: list[str]) -> list[str]:
    return [_flag(name) for name in names if args.get(name)]


def _list_flag(args: Fields, name: str) -> list[str]:
    value = args.get(name)
    return [_flag(name), *map(str, value if isinstance(value, list) else [value])] if value else []


def _expert_flags(args: Fields) -> list[str]:
    flags = _list_flag(args, "num_experts") + value_flags(args, EXPERT_VALUES)
    if not args.get("moe_token_dropping", True):
        flags.append("--disable-moe-token-dropping")
    if not args.get("moe_top2_2nd_expert_sampling", True):
        flags.append("--disable-moe-top2-2nd-expert-sampling")
    return flags


def _activation_flags(args: Fields) -> list[str]:
    """In upstream's order of priority."""
    if args.get("openai_gelu"):
        return ["--openai-gelu"]
    for name in ("swiglu", "squared_relu"):
        if args.get(name) and not args.get("onnx_safe"):
            return [_flag(name)]
    return [] if args.get("bias_gelu_fusion", True) else ["--no-bias-gelu-fusion"]


def model_flags(args: Fields, family: str) -> list[str]:
    flags = [f"--model={family}"]
    flags += value_flags(args, VALUES) + _switch_flags(args, SWITCHES) + _activation_flags(args)
    if has_experts(args):
        flags += _expert_flags(args)
    if family == "t5" and args.get("decoder_num_layers"):
        flags.append(f"--decoder-num-layers={args['decoder_num_layers']}")
    if family == "bert" and not args.get("bert_binary_head", True):
        flags.append("--bert-no-binary-head")
    if not args.get("add_bias_linear", True):
        flags.append("--disable-bias-linear")
    if args.get("use_rotary_position_embeddings"):
        flags.append(f"--rotary-position-embeddings-theta={args.get('rope_theta', 10000)}")
        flags.append(f"--rotary-percent={args.get('rotary_percent', 1)}")
    elif not args.get("add_position_embedding", True):
        flags.append("--no-position-embedding")
    return flags


def data_flags(args: Fields, family: str) -> list[str]:
    """The settings that the resumed run is checked against."""
    flags = [word for name in DATA_LISTS for word in _list_flag(args, name)]
    flags += value_flags(args, DATA_VALUES) + _switch_flags(args, DATA_SWITCHES)
    if family != "gpt":
        flags += value_flags(args, ["mask_prob", "short_seq_prob"])
    if family == "t5":
        flags += value_flags(args, ["decoder_seq_length"])
    return flags


def precision_flags(args: Fields) -> list[str]:
    return _switch_flags(args, ["bf16", "fp16"])


def deepspeed_config(old: OldCheckpoint) -> Fields | None:
    config = old.header.get("ds_config") or old.args.get("deepspeed_config_dict")
    return config if isinstance(config, dict) else None


def optimizer_kind(args: Fields) -> str:
    name = str(args.get("optimizer", "adam"))
    if name.lower() not in OPTIMIZERS:
        raise Refusal(f"the state of --optimizer {name} is not converted; {WAY_OUT}")
    return OPTIMIZERS[name.lower()]


def _scheduler(old: OldCheckpoint) -> Fields:
    return old.header.get("opt_param_scheduler") or old.header.get("lr_scheduler") or {}


def _has_l2_decay(args: Fields, group: Fields) -> bool:
    """Of all that `adam` may mean, only torch.optim.Adam adds the decay to the gradient."""
    is_pytorchs = args.get("optimizer") == "adam" and "maximize" in group
    is_decoupled = group.get("decoupled_weight_decay", args.get("cpu_optimizer"))
    return is_pytorchs and not is_decoupled and bool(group.get("weight_decay"))


def _recipe(old: OldCheckpoint, optimizer: OptimizerFacts) -> Fields:
    args, scheduler, group = old.args, _scheduler(old), optimizer.group
    recipe = {ours: scheduler[theirs] for ours, theirs in SCHEDULE.items() if theirs in scheduler}
    # DeepSpeed clips by its JSON alone.
    config = deepspeed_config(old)
    beta1, beta2 = group.get("betas", (args.get("adam_beta1"), args.get("adam_beta2")))
    if args.get("optimizer") == "sophiag":
        beta2 = beta1  # The other one belongs to the Hessian, which stays zero.
    recipe |= {
        "optimizer": optimizer_kind(args),
        "clip": config.get("gradient_clipping", 0) if config else args.get("clip_grad"),
        "beta1": beta1,
        "beta2": beta2,
        "epsilon": group.get("eps", args.get("adam_eps")),
        "momentum": group.get("momentum"),
        "l2_decay": _has_l2_decay(args, group),
        "warmup_tokens": args.get("lr_warmup_tokens") or 0,
        "decay_tokens": scheduler.get("lr_decay_tokens") or 0,
    }
    return {key: value for key, value in recipe.items() if value is not None}


def _data_positions(args: Fields) -> Fields:
    """Upstream's order depends on how many samples the run was planned for."""
    batch, iterations = args["global_batch_size"], args.get("train_iters") or 0
    evaluations = iterations // (args.get("eval_interval") or 1) + 1
    splits = {
        "training_data": (
            "consumed_train_samples",
            args.get("train_samples") or iterations * batch,
        ),
        "validation_data": ("consumed_valid_samples", evaluations * args["eval_iters"] * batch),
    }
    return {
        split: {"order": "megatron", "seed": args["seed"], "samples": args.get(consumed, 0)}
        | ({"planned_samples": planned} if planned else {})
        for split, (consumed, planned) in splits.items()
    }


def _progress(old: OldCheckpoint) -> Fields:
    args, header, scheduler = old.args, old.header, _scheduler(old)
    iteration = header["iteration"] if isinstance(header["iteration"], int) else 0  # Or "release".
    samples = args.get("consumed_train_samples", 0)
    tokens = header.get("tokens", samples * args["seq_length"])
    updates = old.optimizer.updates if old.optimizer else None
    if updates is None:
        updates = iteration - header.get("skipped_steps", 0)
    progress = {
        "iteration": iteration,
        "consumed_tokens": tokens,
        "applied_updates": updates,
        "applied_samples": scheduler.get("num_steps", samples),
        "schedule_tokens": scheduler.get("num_tokens", tokens),
        "tokens_in_warmup": scheduler.get("lr_warmup_tokens") or 0,
        "skips": 0,
        **_data_positions(args),
    }
    if args.get("fp16") and old.optimizer and old.optimizer.loss_scale:
        progress["loss_scale"] = {
            "value": old.optimizer.loss_scale,
            "clean_steps": 0,
            "overflows": 0,
        }
    return progress


def training_state(old: OldCheckpoint) -> Fields:
    recipe = _recipe(old, old.optimizer) if old.optimizer else {}
    return {"recipe": recipe, "progress": _progress(old)}
