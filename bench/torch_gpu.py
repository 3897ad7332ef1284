"""Trains one shape as PyTorch does best on a GPU: bf16 autocast over fp32 weights and state, the
fastest attention back end, and all batches already on the card.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from measure import OUT_OF_MEMORY
from shapes import SHAPES, Shape
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peak import seconds_for
from torch_train import (
    Batch,
    log_step,
    make_model,
    make_optimizer,
    make_parser,
    read_batches,
    update,
)

FUSED_BACK_ENDS = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
]


def fastest_attention(shape: Shape, size: int, mask: Tensor | None, device: str) -> SDPBackend:
    """Times both passes of each back end that takes the shape."""
    q, k, v = (
        torch.randn(size, shape.length, heads, shape.head_size, device=device)
        .bfloat16()
        .requires_grad_()
        .transpose(1, 2)
        for heads in (shape.heads, shape.key_value_heads, shape.key_value_heads)
    )

    def attend() -> None:
        is_grouped = shape.key_value_heads < shape.heads
        out = functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=shape.family != "BERT", enable_gqa=is_grouped
        )
        torch.autograd.grad(out, (q, k, v), out)

    seconds = {}
    for back_end in FUSED_BACK_ENDS:
        try:
            with sdpa_kernel(back_end):
                seconds[back_end] = seconds_for(attend, 20, device)
        except RuntimeError:
            continue
    return min(seconds, key=seconds.__getitem__, default=SDPBackend.MATH)


def step(model: nn.Module, optimizer: torch.optim.Optimizer, micro_batches: list[Batch]) -> float:
    losses = []
    for batch in micro_batches:
        with torch.autocast(batch[0].device.type, torch.bfloat16):
            loss = model(*batch) / len(micro_batches)
        loss.backward()
        losses.append(loss.detach())
    update(model, optimizer)
    return torch.stack(losses).sum().item()


def write_profile(one_step: Callable[[], float], path: Path, on_gpu: bool) -> None:
    """In the form of Megalith's --profile-file."""
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CUDA if on_gpu else kinds.CPU]) as profile:
        start = time.perf_counter()
        one_step()
        seconds = time.perf_counter() - start
    ops = []
    for event in profile.key_averages():
        microseconds = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        ops.append({"name": event.key, "calls": event.count, "seconds": microseconds / 1e6})
    ops.sort(key=lambda op: -op["seconds"])
    path.write_text(json.dumps({"updates": 1, "seconds": seconds, "ops": ops}))


def train(arguments: argparse.Namespace) -> None:
    shape, device, size = SHAPES[arguments.shape], arguments.device, arguments.micro_batch
    on_gpu = device == "cuda"
    batches = [
        tuple(x.to(device) for x in batch) for batch in read_batches(arguments.samples, size)
    ]
    is_padded = shape.family == "BERT" and batches[0][2].numel() > 0
    back_end = fastest_attention(shape, size, batches[0][2] if is_padded else None, device)
    print(f"attention: {back_end.name}")
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    model = make_model(arguments, device)
    one_step = partial(step, model, make_optimizer(model))
    count = arguments.samples_per_update // size
    with sdpa_kernel(back_end):
        for done in range(arguments.steps):
            loss = one_step(batches[done * count : (done + 1) * count])
            log_step(done + 1, arguments.steps, loss)
        if on_gpu:
            data = sum(x.nbytes for batch in batches for x in batch)
            print(f"max allocated: {(torch.cuda.max_memory_allocated() - data) / 2**20}")
        if arguments.steps > 1:
            write_profile(partial(one_step, batches[:count]), arguments.profile_file, on_gpu)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--micro-batch", type=int, required=True)
    parser.add_argument("--samples-per-update", type=int, required=True)
    parser.add_argument("--profile-file", type=Path, required=True, help="of one more update")
    try:
        train(parser.parse_args())
    except torch.OutOfMemoryError as error:
        print(error)
        sys.exit(OUT_OF_MEMORY)


if __name__ == "__main__":
    main()
