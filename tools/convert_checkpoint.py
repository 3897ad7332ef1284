#!/usr/bin/env python3
"""Converts a checkpoint of Megatron-DeepSpeed into one of megalith's, from which the run goes on.

It needs PyTorch and NumPy, but not DeepSpeed. Any other flags go to `megalith adopt`, which writes
the checkpoint: --tokenizer-type with its files stores the tokenizer, and --vocab-size gives the
vocabulary's size without padding.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

import torch
from converter.archive import Fields, Refusal
from converter.folders import find_checkpoint, read_checkpoint
from converter.names import WholeParameter, family_of, name_parameters
from converter.old_checkpoint import WEIGHTS, OldCheckpoint
from converter.settings import STATES, model_flags, optimizer_kind, training_state

BAD_INPUT = 2


def parse_arguments(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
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
        "--megalith",
        default=os.environ.get("MEGALITH", str(built) if built.exists() else "megalith"),
        help="the program (default: %(default)s)",
    )
    return parser.parse_known_args(words)


def has_qkv_in_blocks(args: Fields, asked: str | None) -> bool:
    # The flag came with the new layout, but is no proof of it: a fork may have only one of them.
    if asked is None and "ds_sequence_parallel_fpdt" in args:
        raise Refusal(
            "this run's Megatron-DeepSpeed has FPDT, and its files do not say how query_key_value "
            "is laid out; give --qkv-layout blocks, or groups if its attention was not changed"
        )
    return asked == "blocks"


def vocabulary_flags(old: OldCheckpoint, given: list[str]) -> list[str]:
    if any(word.startswith(("--tokenizer-type", "--vocab-file", "--vocab-size")) for word in given):
        return []
    size = old.header.get("universal_checkpoint_info", {}).get("original_vocab_size")
    if size is None:
        size = old.args["padded_vocab_size"]
        print(f"keeping {size} ids with the padding; --vocab-size cuts it off", file=sys.stderr)
    return [f"--vocab-size={size}"]


def fitted(parameter: WholeParameter, key: str, shape: list[int]) -> torch.Tensor:
    """In our shape, where a vector is one row and a vocabulary has no padding."""
    tensor = parameter.read(key)
    if parameter.is_padded:
        tensor = tensor[: shape[0] if tensor.dim() > 1 else shape[1]]
    if [1, *tensor.shape][-2:] != shape:
        raise Refusal(f"{parameter.old_name} has the shape {list(tensor.shape)}, not {shape}")
    return tensor.float().contiguous()


def send_tensors(
    wanted: list[Fields], parameters: dict[str, WholeParameter], keys: list[str], pipe: IO[bytes]
) -> None:
    names = {tensor["name"] for tensor in wanted}
    for name in sorted(names ^ parameters.keys()):
        if name in names:
            raise Refusal(f"the checkpoint has nothing for the model's parameter {name}")
        raise Refusal(f"the model of the run's `args` has no place for {parameters[name].old_name}")
    for key in keys:
        for tensor in wanted:
            pipe.write(fitted(parameters[tensor["name"]], key, tensor["shape"]).numpy().data)


def convert(arguments: argparse.Namespace, more_flags: list[str]) -> int:
    """Returns the exit status."""
    if shutil.which(arguments.megalith) is None:
        raise Refusal(f"there is no program {arguments.megalith}; build it, or give --megalith")
    folder = find_checkpoint(arguments.old)
    old = read_checkpoint(folder, arguments.weights_only)
    parameters = name_parameters(old, has_qkv_in_blocks(old.args, arguments.qkv_layout))
    states = STATES[optimizer_kind(old.args)] if old.optimizer else {}
    command = [
        *(arguments.megalith, "adopt", f"--save={arguments.new}"),
        f"--training={json.dumps(training_state(old))}",
        *(["--state", *states] if states else []),
        *model_flags(old.args, family_of(old)),
        *vocabulary_flags(old, more_flags),
        *more_flags,
    ]
    # Its messages wait, since after a refusal of ours it could only say that its input ended.
    with tempfile.TemporaryFile("w+") as messages:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=messages
        ) as writer:
            assert writer.stdin and writer.stdout
            with contextlib.suppress(BrokenPipeError), writer.stdin:
                if line := writer.stdout.readline():
                    keys = [WEIGHTS, *states.values()]
                    send_tensors(json.loads(line), parameters, keys, writer.stdin)
        messages.seek(0)
        sys.stderr.write(messages.read())
    if writer.returncode == 0:
        rest = f"go on with --load {arguments.new}" if states else "it has no optimizer state"
        print(f"converted {folder}; {rest}")
    return writer.returncode if writer.returncode >= 0 else 1


def main(words: list[str]) -> int:
    arguments, more_flags = parse_arguments(words)
    try:
        return convert(arguments, more_flags)
    except (Refusal, OSError) as error:
        reason = str(error)
    except KeyError as error:
        reason = f"{arguments.old} has no {error} where Megatron-DeepSpeed writes one"
    print(f"convert_checkpoint: error: {reason}", file=sys.stderr)
    return BAD_INPUT


if __name__ == "__main__":
    torch.set_num_threads(1)  # The work is copying, and often on a login node.
    sys.exit(main(sys.argv[1:]))
