"""Where some versions of upstream computed something other than what their flags say.

What shaped the trained model, such as its rotary angles, is kept. For the rest, the run goes on
with the intended maths, and a note names the difference.
"""

import sys

import torch

from .archive import Fields, Refusal, Stored, version_numbers
from .names import WholeParameter, used_pipeline_engine
from .old_checkpoint import WAY_OUT, OldCheckpoint

# Versions of DeepSpeed. Ranges include both ends.
FIRST_TO_KEEP_FP32_BUFFERS = (0, 19, 2)
SUMMING_MICRO_BATCHES = (0, 16, 0), (0, 18, 2)

HALF_TYPES = {torch.bfloat16: "bf16", torch.float16: "fp16"}


def note(message: str) -> None:
    print(f"convert_checkpoint: {message}", file=sys.stderr)


def _deepspeed_version(old: OldCheckpoint) -> tuple[int, ...]:
    """Empty without DeepSpeed, which compares below every version."""
    return version_numbers(old.header.get("ds_version") or "")


def _rotary_angles(old: OldCheckpoint, qkv_in_blocks: bool) -> tuple[str, str]:
    """The value of --rotary-angles that the run trained with, and why."""
    args = old.args
    exact = "exact", "upstream computed them in fp32"
    if used_pipeline_engine(old):
        table = args.get("rotary_pos_emb")
        if isinstance(table, Stored) and (half := HALF_TYPES.get(table.dtype)):
            return f"rounded-{half}", f"the pipeline engine's table of angles was cast to {half}"
        return exact
    buffers = old.header.get("buffer_names")
    has_fpdt = "ds_sequence_parallel_fpdt" in args and qkv_in_blocks
    has_buffer = not has_fpdt if buffers is None else any("inv_freq" in name for name in buffers)
    if has_buffer:
        half = next((name for name in HALF_TYPES.values() if args.get(name)), None)
        if half and _deepspeed_version(old) < FIRST_TO_KEEP_FP32_BUFFERS:
            return half, f"upstream cast inv_freq to {half} with the model, and the positions too"
    elif has_fpdt and not args["ds_sequence_parallel_fpdt"]:
        return "cosine", "since it has FPDT, upstream rotates by cos(position * frequency)"
    return exact


def rotary_flags(old: OldCheckpoint, qkv_in_blocks: bool, asked: str | None) -> list[str]:
    if not old.args.get("use_rotary_position_embeddings"):
        return []
    trained, reason = _rotary_angles(old, qkv_in_blocks)
    if asked not in (None, trained):
        note(f"the model gets --rotary-angles {asked}, but was trained with {trained}: {reason}")
    elif trained == "exact":
        note("the model has exact rotary angles, as in its training")
    else:
        note(
            f"the model keeps --rotary-angles {trained}, with which it was trained: {reason}. "
            "`export` needs --rotary-angles exact, given here or to `train`, and that changes "
            "the loss"
        )
    return [f"--rotary-angles={asked or trained}"]


def _summed_micro_batches(old: OldCheckpoint) -> int:
    """The factor by which upstream's gradients were too large."""
    args = old.args
    first, last = SUMMING_MICRO_BATCHES
    if not (used_pipeline_engine(old) and first <= _deepspeed_version(old) <= last):
        return 1
    return int(args["global_batch_size"] // args["micro_batch_size"] // args["data_parallel_size"])


def gradient_divisor(old: OldCheckpoint, recipe: Fields, matches: bool) -> int:
    """What to divide the first moments by; the second ones take its square.

    If it `matches` upstream, it divides the clipping limit and epsilon in `recipe` too.
    """
    factor = _summed_micro_batches(old)
    if factor == 1 or not recipe:
        if matches:
            note("--match-summed-gradients has no effect: there are no moments of summed gradients")
        return 1
    cause = (
        f"the pipeline engine of DeepSpeed {old.header['ds_version']} summed the gradients of "
        f"{factor} micro-batches, which are averaged here, so its gradient norms were {factor} "
        "times ours"
    )
    if recipe["optimizer"] == "sgd" or recipe["l2_decay"]:
        if matches:
            raise Refusal("--match-summed-gradients cannot match SGD, or Adam with L2 decay")
        note(f"{cause}. This optimizer depends on that scale, so its updates will differ")
        return 1
    if matches:
        recipe |= {key: recipe[key] / factor for key in ("clip", "epsilon") if key in recipe}
        note(
            f"{cause}. The moments, the clipping limit and epsilon are rescaled; go on with "
            "--use-checkpoint-opt_param-scheduler to make the same updates as upstream"
        )
        return factor
    if not recipe["clip"]:
        note(f"{cause}. The moments are rescaled to match")
        return factor
    # Whether a step was clipped is not recorded. Moments that are too large only shorten updates.
    note(
        f"{cause} and were clipped sooner. The moments are kept, and the updates will differ; "
        "--match-summed-gradients repeats upstream's"
    )
    return 1


def note_missing_weight_decay(old: OldCheckpoint, recipe: Fields) -> None:
    """Megatron exempts 1-D tensors from weight decay, and under ZeRO-3 all parameters are 1-D."""
    if old.optimizer and old.optimizer.group.get("wd_mult") == 0 and recipe.get("weight_decay"):
        note(
            "under ZeRO-3 upstream applied no weight decay, and here --weight-decay "
            f"{recipe['weight_decay']} applies; to go on without it, give `train` --weight-decay 0 "
            "--override-opt_param-scheduler"
        )


def note_sample_order(args: Fields) -> None:
    if args.get("dataloader_type") == "cyclic":
        note(
            "the order of --dataloader-type cyclic is not built; the run goes on at its count of "
            "samples in the order of `single`, so text may come again"
        )


def note_padding(args: Fields, vocabulary: int) -> None:
    if (padding := args["padded_vocab_size"] - vocabulary) > 0:
        note(
            f"{padding} ids of padding are cut off the vocabulary. Upstream's softmax included "
            "them, so the loss drops by the probability that the model still gave them"
        )


def require_zero_hessian(parameters: dict[str, WholeParameter]) -> None:
    """sophiag is Lion only while nothing estimates the Hessian, as in ALCF's fork."""
    parameter = next(iter(parameters.values()))
    if "hessian" in parameter.shards[0] and parameter.read("hessian").any():
        raise Refusal(f"this run of sophiag estimated its Hessian, which is not built; {WAY_OUT}")
