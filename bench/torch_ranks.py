"""One rank of a data-parallel job over gloo: PyTorch's DDP, or DeepSpeed's ZeRO in its CPU mode."""

import os
from pathlib import Path

import torch
from shapes import CLIP
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel
from torch_bert import Bert
from torch_model import Decoder
from torch_train import Batch, Step, make_model, make_optimizer, make_parser, plain_step, train


def ddp_step(model: Bert | Decoder) -> Step:
    return plain_step(
        DistributedDataParallel(model, forward_sync_buffers=False, gradient_as_bucket_view=True)
    )


def deepspeed_step(model: Bert | Decoder, stage: int) -> Step:
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed  # It chooses its device as it loads.

    # The default buckets hold 5e8 elements, and filling that much memory would slow every step.
    bucket = sum(parameter.numel() for parameter in model.parameters())
    settings = {
        "train_micro_batch_size_per_gpu": model.shape.batch,
        "gradient_clipping": CLIP,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": bucket},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=make_optimizer(model), config=settings)

    def step(batch: Batch) -> Tensor:
        loss = engine(*batch)
        engine.backward(loss)
        engine.step()
        return torch.detach(loss)

    return step


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--rendezvous", type=Path, required=True, help="a new file, for all ranks")
    parser.add_argument("--zero-stage", type=int, help="DeepSpeed at this stage, in place of DDP")
    arguments = parser.parse_args()

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group(
        "gloo", arguments.rendezvous.as_uri(), rank=rank, world_size=ranks
    )
    model, stage = make_model(arguments), arguments.zero_stage
    train(deepspeed_step(model, stage) if stage else ddp_step(model), arguments, rank, ranks)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
