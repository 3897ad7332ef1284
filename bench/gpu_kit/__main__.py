"""Checks and measures this machine's GPU with Megalith, beside PyTorch, and keeps a record.

The exit status is 0 if every part that could run here has passed, and 1 if a part failed, was
not finished, or was named and could not run.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from harness import positive

from .machine import CORES, KIT, Gpu, NoGpu, describe_host, library_path
from .parts import all_parts, choose
from .record import NOT_RUN, PASSED, OtherRecord, Record
from .schedule import run_parts
from .summary import summary
from .task import Session

# Kept back from --seconds, for stopping what still runs.
CLOSING_SHARE = 0.01


def make_parser(names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("run", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(names)} (default: all but the last two)")
    add("--output", type=Path, default="gpu-kit-results", help="a folder (default: %(default)s)")
    add("--seconds", type=positive, default=540, help="for everything (default: %(default)s)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses, at tiny sizes")
    add(
        "--part-seconds",
        type=positive,
        default=180,
        help="after which a usual part counts as hung (default: %(default)s)",
    )
    add("--jobs", type=positive, default=max(2, CORES * 3 // 4), help="parts that run at once")
    add("--micro-batches", type=positive, default=1, help="in a benchmark's update (default: 1)")
    add("--autotune", action="store_true", help="also time torch.compile's max-autotune mode")
    add("--print-library-path", action="store_true", help="the LD_LIBRARY_PATH for bin/megalith")
    return parser


def open_record(
    parser: argparse.ArgumentParser, output: Path, gpu: Gpu | None, names: list[str]
) -> Record:
    subject = {
        "rehearsal": gpu is None,
        "kit": json.loads((KIT / "build.json").read_text()),
        "gpu": gpu and asdict(gpu),
        "host": describe_host(),
    }
    try:
        record = Record(output.resolve(), subject, names)
        record.log(f"==== run {' '.join(sys.argv[1:])}")
    except (OSError, OtherRecord) as error:
        parser.error(f"{error}; choose another --output")
    return record


def main() -> None:
    start = time.monotonic()
    parts = all_parts()
    names = [part.name for part in parts]
    parser = make_parser(names)
    arguments = parser.parse_intermixed_args()
    if arguments.print_library_path:
        return print(library_path())
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(names)}")
    if not find_spec("torch"):
        parser.error(f"{sys.executable} has no PyTorch; set PYTHON to one that has")
    try:
        gpu = Gpu.find() if arguments.device == "cuda" else None
    except NoGpu as error:
        parser.error(f"{error}; --device cpu rehearses without a GPU")
    record = open_record(parser, arguments.output, gpu, names)
    chosen = choose(parts, arguments.parts)

    with tempfile.TemporaryDirectory(prefix="gpu-kit-", ignore_cleanup_errors=True) as folder:
        session = Session(
            gpu=gpu,
            record=record,
            folder=Path(folder),
            deadline=start + (1 - CLOSING_SHARE) * arguments.seconds,
            part_seconds=arguments.part_seconds,
            micro_batches=arguments.micro_batches,
            autotunes=arguments.autotune,
            chosen=[part.name for part in chosen],
        )
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(session, "deadline", 0))
        run_parts(session, chosen, arguments.jobs)

    table = summary(record.parts)
    if not gpu:
        table += "\nThis was a rehearsal on the CPU. Its figures say nothing of a GPU."
    record.path.with_name("summary.txt").write_text(table + "\n")
    print(f"\n{table}\nThe record and the log are in {record.path.parent}")
    enough = [PASSED] if arguments.parts else [PASSED, NOT_RUN]
    sys.exit(0 if all(record.parts[part.name]["status"] in enough for part in chosen) else 1)


if __name__ == "__main__":
    main()
