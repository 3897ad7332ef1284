#!/usr/bin/env python3
"""Converts a checkpoint of Megatron-DeepSpeed into one of megalith's, from which the run resumes.

It needs PyTorch 2.10 or later and NumPy, but not DeepSpeed. Any other flags go to `megalith adopt`,
which writes the checkpoint: --tokenizer-type with its files stores the tokenizer, --vocab-size
gives the vocabulary's size without padding, and --overwrite replaces what is not a conversion.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

try:
    import numpy  # noqa: F401 - PyTorch loads without it, and would fail only at the first tensor.
    import torch
except ModuleNotFoundError as missing:
    sys.exit(
        f"convert_checkpoint: error: {sys.executable} has no {missing.name}; run "
        f"{sys.executable} -m pip install 'torch>=2.10' numpy"
    )

from converter import differences
from converter.archive import Fields, Refusal, require_safe_pytorch
from converter.folders import find_checkpoint, read_checkpoint
from converter.names import WholeParameter, family_of, name_parameters
from converter.old_checkpoint import WEIGHTS
from converter.settings import (
    STATES,
    data_flags,
    model_flags,
    optimizer_kind,
    precision_flags,
    training_state,
)
from converter.vocabulary import check_vocabulary, vocabulary_flags

BAD_INPUT = 2
INTERRUPTED = 130

Shapes = dict[str, list[int]]


def parse_arguments(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    built = Path(__file__).resolve().parents[1] / "build" / "megalith"
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Example: %(prog)s old/checkpoints checkpoints",
        allow_abbrev=False,
    )
    parser.add_argument("old", type=Path, help="upstream's --save folder, or one checkpoint in it")
    parser.add_argument("new", type=Path, help="the --save folder to write")
    parser.add_argument(
        "--weights-only", action="store_true", help="leave out the optimizer's state"
    )
    parser.add_argument(
        "--qkv-layout",
        choices=["groups", "blocks"],
        help="whether a shard's fused rows go by key/value group (the default), or are all "
        "queries, all keys and all values, as in Megatron-DeepSpeed after December 2024",
    )
    parser.add_argument(
        "--rotary-angles",
        metavar="KIND",
        help="`exact`, which `megalith export` needs, or another of train's values (default: "
        "those that the model was trained with)",
    )
    parser.add_argument(
        "--match-summed-gradients",
        action="store_true",
        help="where DeepSpeed's pipeline engine summed its micro-batches, rescale the moments, "
        "the clipping limit and epsilon, so that the run makes the same updates",
    )
    parser.add_argument(
        "--megalith",
        default=os.environ.get("MEGALITH", str(built) if built.exists() else "megalith"),
        help="the program (default: %(default)s)",
    )
    return parser.parse_known_args(argv)


def has_qkv_in_blocks(args: Fields, asked: str | None) -> bool:
    # The flag came with the new layout, but is no proof of it: a fork may have only one of them.
    if asked is None and "ds_sequence_parallel_fpdt" in args:
        raise Refusal(
            "this run's Megatron-DeepSpeed has FPDT, and its files do not say how query_key_value "
            "is laid out; give --qkv-layout blocks, or groups if its attention was not changed"
        )
    return asked == "blocks"


def fitted(parameter: WholeParameter, key: str, shape: list[int]) -> torch.Tensor:
    """Reads a tensor in our shape, where a vector is one row and a vocabulary has no padding."""
    tensor = parameter.read(key)
    if parameter.is_padded:
        tensor = tensor[: shape[0] if tensor.dim() > 1 else shape[1]]
    if [1, *tensor.shape][-2:] != shape:
        raise Refusal(f"{parameter.old_name} has the shape {list(tensor.shape)}, not {shape}")
    return tensor.float().contiguous()


def send_tensors(
    shapes: Shapes, parameters: dict[str, WholeParameter], divisors: dict[str, int], pipe: IO[bytes]
) -> None:
    """For each key of `divisors` in turn, writes that tensor of every parameter."""
    if name := min(shapes.keys() ^ parameters.keys(), default=None):
        if name in shapes:
            raise Refusal(f"the checkpoint has nothing for the model's parameter {name}")
        raise Refusal(f"the model of the run's `args` has no place for {parameters[name].old_name}")
    for key, divisor in divisors.items():
        for name, shape in shapes.items():
            pipe.write(fitted(parameters[name], key, shape).div_(divisor).numpy().data)


def run_writer(command: list[str], send: Callable[[Shapes, IO[bytes]], None]) -> int:
    """Runs `megalith adopt`, gives `send` what that asks for, and returns its exit status.

    However this process ends, the writer sees its input end and removes its draft. It has a session
    of its own so that Ctrl-C does not kill it first.
    """
    # Its messages wait, since after a refusal of ours it could only say that its input ended.
    with tempfile.TemporaryFile("w+") as messages:
        writer = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=messages,
            start_new_session=True,
        )
        assert writer.stdin and writer.stdout
        try:
            with contextlib.suppress(BrokenPipeError), writer.stdin:
                if line := writer.stdout.readline():
                    shapes = {entry["name"]: entry["shape"] for entry in json.loads(line)}
                    send(shapes, writer.stdin)
        finally:
            writer.stdout.read()
            writer.stdout.close()
            writer.wait()
        messages.seek(0)
        sys.stderr.write(messages.read())
    return writer.returncode if writer.returncode >= 0 else 1


def convert(arguments: argparse.Namespace, more_flags: list[str]) -> int:
    """Returns the exit status."""
    require_safe_pytorch()
    if shutil.which(arguments.megalith) is None:
        raise Refusal(f"there is no program {arguments.megalith}; build it, or give --megalith")
    folder = find_checkpoint(arguments.old)
    old = read_checkpoint(folder, arguments.weights_only)
    qkv_in_blocks = has_qkv_in_blocks(old.args, arguments.qkv_layout)
    parameters = name_parameters(old, qkv_in_blocks)
    states = STATES[optimizer_kind(old.args)] if old.optimizer else {}
    training = training_state(old)
    if states:
        differences.require_zero_hessian(parameters)
    differences.note_missing_weight_decay(old, training["recipe"])
    differences.note_sample_order(old.args)
    scale = differences.gradient_divisor(old, training["recipe"], arguments.match_summed_gradients)
    divisors = {WEIGHTS: 1}
    divisors |= {key: scale**2 if key == "exp_avg_sq" else scale for key in states.values()}
    command = [
        *(arguments.megalith, "adopt", f"--save={arguments.new}"),
        f"--training={json.dumps(training)}",
        *(["--state", *states] if states else []),
        *data_flags(old.args, family_of(old)),
        *precision_flags(old.args),
        *model_flags(old.args, family_of(old)),
        *differences.rotary_flags(old, qkv_in_blocks, arguments.rotary_angles),
        *vocabulary_flags(old, more_flags),
        *more_flags,
    ]

    def send(shapes: Shapes, pipe: IO[bytes]) -> None:
        vocabulary = shapes["embedding.words"][0]
        check_vocabulary(old, vocabulary)
        differences.note_padding(old.args, vocabulary)
        send_tensors(shapes, parameters, divisors, pipe)

    status = run_writer(command, send)
    if status == 0:
        rest = f"go on with --load {arguments.new}" if states else "it has no optimizer state"
        print(f"converted {folder}; {rest}")
    return status


def main(argv: list[str]) -> int:
    arguments, more_flags = parse_arguments(argv)
    try:
        return convert(arguments, more_flags)
    except KeyboardInterrupt:
        print("convert_checkpoint: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (Refusal, OSError) as error:
        reason = str(error)
    except KeyError as error:
        reason = f"{arguments.old} has no {error} where Megatron-DeepSpeed writes one"
    print(f"convert_checkpoint: error: {reason}", file=sys.stderr)
    return BAD_INPUT


if __name__ == "__main__":
    torch.set_num_threads(1)  # The work is copying, and often on a login node.
    sys.exit(main(sys.argv[1:]))
