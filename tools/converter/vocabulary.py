"""How many of the rows of upstream's embedding are tokens. The rest are padding, and are cut."""

from pathlib import Path

from .archive import Refusal
from .old_checkpoint import OldCheckpoint
from .settings import value_flags

TOKENIZER_FILES = ["vocab_file", "merge_file", "tokenizer_model"]


def vocabulary_flags(old: OldCheckpoint, given: list[str]) -> list[str]:
    """The user's flags come first, then the recorded size, and then the run's tokenizer."""
    if any(word.startswith(("--tokenizer-type", "--vocab-file", "--vocab-size")) for word in given):
        return []
    if size := old.header.get("universal_checkpoint_info", {}).get("original_vocab_size"):
        return [f"--vocab-size={size}"]
    args = old.args
    files = [name for name in TOKENIZER_FILES if args.get(name)]
    if args.get("tokenizer_type") == "NullTokenizer":
        return value_flags(args, ["tokenizer_type", "vocab_size"])
    if args.get("tokenizer_type") and files and all(Path(args[name]).exists() for name in files):
        return value_flags(args, ["tokenizer_type", *files, "vocab_extra_ids"])
    raise Refusal(
        f"the checkpoint does not record how many of its {args['padded_vocab_size']} ids are "
        "padding, and its tokenizer is not here; give --tokenizer-type with its files, or the "
        "number of tokens as --vocab-size"
    )


def check_vocabulary(old: OldCheckpoint, size: int) -> None:
    """Refuses a size that would cut off more than upstream's padding."""
    args = old.args
    padded = args["padded_vocab_size"]
    multiple = args["make_vocab_size_divisible_by"] * args["tensor_model_parallel_size"]
    if size <= padded - multiple:
        raise Refusal(
            f"a vocabulary of {size} ids is too small for the run's, which was padded to {padded} "
            f"as a multiple of {multiple}; give the run's own tokenizer or --vocab-size"
        )
