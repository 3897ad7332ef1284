"""Trains one shape as PyTorch does best on a GPU: one compiled graph, bf16 autocast over fp32
weights and state, a residual stream in bf16, and all batches and masks already on the GPU.

It first compiles both passes without running them, moves the model off the GPU, and prints
"compiled". It trains only after a line has come on standard input. So several can compile at once,
and each has the GPU to itself when its kernels tune themselves and when it is timed.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
import torch._inductor
from shapes import SHAPES
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_model import document_mask
from torch_train import (
    fused_update,
    log_step,
    make_model,
    make_optimizer,
    make_parser,
    read_batches,
)

MicroBatches = Sequence[tuple[Any, ...]]


class NotYet(Exception):
    """The graph is compiled, but may not run."""


class HeldBackend:
    """torch.compile's own back end in one of its modes, whose graphs run only once released."""

    def __init__(self, mode: str) -> None:
        self.mode = mode
        self.is_released = False

    def __call__(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        compiled: Any = graph.forward
        if self.mode != "eager":
            options = torch._inductor.list_mode_options(self.mode)
            compiled = torch._inductor.compile(graph, inputs, options)

        def run(*arguments: object) -> Any:
            if not self.is_released:
                raise NotYet
            return compiled(*arguments)

        return run


def step(model: nn.Module, optimizer: torch.optim.Optimizer, micro_batches: MicroBatches) -> float:
    losses = []
    for batch in micro_batches:
        loss = forward(model, batch) / len(micro_batches)
        torch.autograd.backward(loss)
        losses.append(loss.detach())
    fused_update(model, optimizer)
    return torch.stack(losses).sum().item()


def forward(model: nn.Module, batch: tuple[Any, ...]) -> Tensor:
    with torch.autocast(batch[0].device.type, torch.bfloat16):
        loss: Tensor = model(*batch)
    return loss


def profile_of(one_step: Callable[[], float], on_gpu: bool) -> dict[str, object]:
    """In the form of Megalith's --profile-file."""
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CUDA if on_gpu else kinds.CPU]) as profile:
        start = time.perf_counter()
        one_step()
        seconds = time.perf_counter() - start
    ops = []
    for event in profile.key_averages():
        microseconds = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        if microseconds > 0:
            ops.append(
                {"name": event.key[:120], "calls": event.count, "seconds": microseconds / 1e6}
            )
    ops.sort(key=lambda op: -op["seconds"])
    return {"updates": 1, "seconds": seconds, "ops": ops}


def load_batches(arguments: argparse.Namespace) -> MicroBatches:
    shape = SHAPES[arguments.shape]
    batches = [
        tuple(x.to(arguments.device) for x in batch)
        for batch in read_batches(arguments.samples, shape.batch)
    ]
    if shape.packs_documents:
        return [(*batch, document_mask(shape, batch[0])) for batch in batches]
    return batches


def compile_and_wait(model: nn.Module, batch: tuple[Any, ...], mode: str) -> int:
    """Returns the bytes on the GPU that are not the model's, such as the batches."""
    # The option is private. Without it the backward pass is compiled in the first warm-up step.
    if hasattr(torch._functorch.config, "force_non_lazy_backward_lowering"):
        torch._functorch.config.force_non_lazy_backward_lowering = True
    backend = HeldBackend(mode)
    model.compile(fullgraph=True, dynamic=False, backend=backend)
    with suppress(NotYet):
        forward(model, batch)
    model.cpu()
    torch.cuda.empty_cache()
    other_bytes = torch.cuda.memory_allocated() if batch[0].is_cuda else 0
    print("compiled", flush=True)
    if not sys.stdin.readline():
        sys.exit()
    model.to(batch[0].device)
    backend.is_released = True
    return other_bytes


def train(arguments: argparse.Namespace) -> None:
    on_gpu, count = arguments.device == "cuda", arguments.micro_batches
    batches = load_batches(arguments)
    model = make_model(arguments, arguments.device, torch.bfloat16)
    other_bytes = compile_and_wait(model, batches[0], arguments.mode)
    one_step = partial(step, model, make_optimizer(model))
    for done in range(arguments.steps):
        log_step(done + 1, arguments.steps, one_step(batches[done * count : (done + 1) * count]))
        if done == 0 and on_gpu:  # Tuning has taken copies of the kernels' operands.
            torch.cuda.reset_peak_memory_stats()
    if on_gpu:
        print(f"max allocated: {(torch.cuda.max_memory_allocated() - other_bytes) / 2**20}")
        print(f"max reserved: {torch.cuda.max_memory_reserved() / 2**20}")
    profile = profile_of(partial(one_step, batches[:count]), on_gpu)
    arguments.profile_file.write_text(json.dumps(profile))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--mode", required=True, help="torch.compile's, or eager to only trace")
    parser.add_argument("--attention", help="an SDPBackend (default: PyTorch's choice)")
    parser.add_argument("--micro-batches", type=int, required=True, help="in an update")
    parser.add_argument("--profile-file", type=Path, required=True, help="of one more update")
    arguments = parser.parse_args()
    back_end = arguments.attention and getattr(SDPBackend, arguments.attention)
    with sdpa_kernel(back_end) if arguments.attention else nullcontext():
        train(arguments)


if __name__ == "__main__":
    main()
