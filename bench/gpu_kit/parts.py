"""The kit's parts in the order in which they start: the most informative first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import large_jobs, small_jobs, suites
from .benchmark import FAST_SHAPES, FLOORS, Benchmark, calibrate
from .memory import memory
from .task import Task

LARGEST_BERT = "4-2048-512"


@dataclass(frozen=True)
class Part:
    name: str
    work: Callable[[Task], None]
    is_alone: bool = False
    """It measures time or memory, or fills the GPU, so nothing else runs meanwhile."""
    is_optional: bool = False
    """It runs only if it is named."""
    serves: tuple[str, ...] = ()
    """It also runs if one of these is named."""


def all_parts() -> list[Part]:
    benchmarks = [Benchmark(name) for name in FLOORS]
    timed = [Part(each.name, each.measure, is_alone=True) for each in benchmarks]
    return [
        Part("calibrate", calibrate, is_alone=True, serves=tuple(FLOORS)),
        *(
            Part(f"kernels-{precision}", partial(suites.kernels, precision=precision))
            for precision in ["bf16", "fp32", "fp16"]
        ),
        Part("parity", small_jobs.parity),
        Part("quickstart", small_jobs.quickstart),
        Part("doctor", suites.doctor),
        *(Part(f"compile-{each.name}", each.compile, serves=(each.name,)) for each in benchmarks),
        # These fill the time until PyTorch has compiled.
        Part("memcheck", partial(small_jobs.sanitized, tool="memcheck")),
        Part("bitwise", small_jobs.bitwise),
        Part("against-cpu", small_jobs.against_cpu),
        Part("fast-flags", small_jobs.fast_flags),
        Part("doctor-fast", partial(suites.doctor, flags="--only-fast-paths --fast-attention")),
        Part("nccl", suites.nccl),
        *timed[:2],
        Part("memory", memory, is_alone=True),
        *timed[2:],
        *(
            Part(f"{each.name}-fast", each.measure_fast, is_alone=True, serves=(each.name,))
            for each in benchmarks
            if each.name in FAST_SHAPES
        ),
        Part("ranks", small_jobs.ranks),
        Part("large-activations", large_jobs.large_activations),
        Part("large-weights", large_jobs.large_weights),
        *(
            Part(tool, partial(small_jobs.sanitized, tool=tool))
            for tool in ["racecheck", "synccheck"]
        ),
        Part("kernels-memcheck", partial(suites.kernels, precision="bf16", tool="memcheck")),
        Part("kernels-racecheck", suites.kernel_races),
        Part("bert-fp32", partial(suites.bert_shapes, selection="fp32")),
        Part("bert-fp16", partial(suites.bert_shapes, selection=f"fp16 and not {LARGEST_BERT}")),
        Part("bert-largest", partial(suites.bert_shapes, selection=LARGEST_BERT), is_alone=True),
        Part("offload", large_jobs.offload, is_alone=True, is_optional=True),
        Part("fpdt", large_jobs.fpdt, is_alone=True, is_optional=True),
    ]


def choose(parts: list[Part], names: list[str]) -> list[Part]:
    if not names:
        return [part for part in parts if not part.is_optional]
    return [part for part in parts if {part.name, *part.serves} & set(names)]
