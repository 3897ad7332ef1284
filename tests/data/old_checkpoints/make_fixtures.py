"""Writes <case>.tar.xz for the named cases, or for all. It needs bench/requirements.txt.

Each case trains for three iterations and saves, with real DeepSpeed on CPUs unless its kind is
"megatron". Then plain PyTorch goes on in fp32 from the master weights and the optimizer's state, as
they are in memory, and its losses and gradient norms go into expected.json.
"""

import gc
import json
import os
import re
import sys
import tarfile
import tempfile
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

os.environ |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
os.environ["TORCH_COMPILE_DISABLE"] = "1"

import deepspeed
import torch
import torch._dynamo  # Once, before the ranks are forked.
from deepspeed.checkpoint import ds_to_universal
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from sharded_models import Axis, Block, Embedding, Model, Norm, PipelineHead, token_loss
from torch import distributed
from upstream_run import (
    VOCABULARIES,
    Scheduler,
    batches,
    client_state,
    make_args,
    make_optimizer,
    nested,
)

SAVED = 3
MOMENTS = ["exp_avg", "exp_avg_sq"]
LLAMA = {
    "num_attention_heads": 8, "swiglu": True, "normalization": "rmsnorm", "add_bias_linear": False,
    "bias_gelu_fusion": False, "use_rotary_position_embeddings": True,
    "add_position_embedding": False, "untie_embeddings_and_output_weights": True,
}  # fmt: skip


@dataclass
class Case:
    kind: str  # "engine", "pipeline" or "megatron"
    family: str = "gpt"
    tensor: int = 1
    stages: int = 1
    replicas: int = 1
    zero: int = 0
    args: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)


CASES = {
    "zero1-fp16": Case("engine", replicas=3, zero=1, args={"fp16": True}),
    "zero2-bf16": Case("engine", tensor=2, replicas=2, zero=2, args={**LLAMA, "bf16": True}),
    "pipeline-bf16": Case(
        "pipeline", tensor=2, stages=2, replicas=2, zero=1, args={**LLAMA, "bf16": True},
        config={"data_types": {"grad_accum_dtype": "fp32"}},
    ),
    "pipeline-fp16": Case("pipeline", stages=2, args={"fp16": True}),
    "bert-zero2": Case("engine", "bert", tensor=2, replicas=2, zero=2),
    "t5-zero1": Case("engine", "t5", tensor=2, zero=1, args={"bf16": True}),
    "megatron-fp16": Case(
        "megatron", tensor=2, stages=2,
        args={"fp16": True, "num_layers": 4, "swiglu": True,
              "virtual_pipeline_model_parallel_size": 2},
    ),
    "megatron-blocks": Case(
        "megatron", tensor=2,
        args={"optimizer": "sgd", "apply_layernorm_1p": True, "ds_sequence_parallel_fpdt": False},
    ),
}  # fmt: skip


def own_group(key):
    """The group of the ranks for which `key` is as for this one."""
    ranks = range(distributed.get_world_size())
    lists = [
        [rank for rank in ranks if key(rank) == value] for value in sorted(set(map(key, ranks)))
    ]
    return distributed.new_subgroups_by_enumeration(lists)[0]


def engine_config(case, args):
    return {
        "train_batch_size": args.global_batch_size,
        "train_micro_batch_size_per_gpu": args.global_batch_size // case.replicas,
        "gradient_clipping": args.clip_grad,
        "zero_optimization": {
            "stage": case.zero,
            "reduce_bucket_size": 10**4,
            "allgather_bucket_size": 10**4,
        },
        "fp16": {"enabled": args.fp16, "initial_scale_power": 8, "hysteresis": 1},
        "bf16": {"enabled": args.bf16},
        "pipeline": {"pipe_partitioned": False, "grad_partitioned": False},
        **case.config,
    }


def start_engine(case, args, model, mpu=None):
    optimizer = make_optimizer(model, args)
    scheduler = Scheduler(optimizer, args)
    config = engine_config(case, args)
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler, mpu=mpu, config=config
    )
    return engine, scheduler


def state_in_engine(engine):
    """For each parameter, its master weights and its moments."""
    names = {parameter: name for name, parameter in engine.module.named_parameters()}
    wrapper = engine.optimizer
    if engine.zero_optimization():
        # ZeRO links its state once, when only the first group has any.
        wrapper._hp_optimizer_states_linked = False
        wrapper._lazy_init_hp_params_optimizer_state()
        return {
            name: (
                safe_get_full_fp32_param(parameter),
                {key: safe_get_full_optimizer_state(parameter, key) for key in MOMENTS},
            )
            for parameter, name in names.items()
        }
    state = {}
    for group, flat in zip(wrapper.fp16_groups, wrapper.fp32_groups_flat, strict=True):
        # This optimizer starts with an update of its own, which Adam counts.
        step = {"step": wrapper.optimizer.state[flat]["step"]}
        buffers = [flat, *(wrapper.optimizer.state[flat][key] for key in MOMENTS)]
        pieces = (torch._utils._unflatten_dense_tensors(each.detach(), group) for each in buffers)
        for parameter, master, *moments in zip(group, *pieces, strict=True):
            state[names[parameter]] = master, step | dict(zip(MOMENTS, moments, strict=True))
    return state


def share_of(batch, case):
    replica = distributed.get_rank() // case.tensor % case.replicas
    return {key: rows.chunk(case.replicas)[replica] for key, rows in batch.items()}


def train_in_engine(case, args, axis, folder):
    replicas = own_group(lambda rank: rank % case.tensor)
    mpu = SimpleNamespace(
        get_model_parallel_group=lambda: axis.group,
        get_model_parallel_rank=lambda: axis.rank,
        get_model_parallel_world_size=lambda: axis.size,
        get_data_parallel_group=lambda: replicas,
        get_data_parallel_rank=replicas.rank,
        get_data_parallel_world_size=replicas.size,
    )
    model = Model(args, axis, case.family)
    engine, scheduler = start_engine(case, args, model, mpu)
    for iteration, batch in enumerate(batches(case.family, args)[:SAVED]):
        overflow = 1e30 if args.fp16 and iteration == 1 else 1
        engine.backward(sum(engine(share_of(batch, case))) * overflow)
        engine.step()
    tensors = nested(model.state_dict())
    model.state_dict = lambda *_, **__: tensors
    engine.save_checkpoint(folder, client_state=client_state(case.family, args, SAVED))
    return state_in_engine(engine), scheduler.samples


def name_outside_pipeline(name, args):
    name = re.sub(r"^(1|tied_modules\.embed)\.", "embedding.", name)
    name = re.sub(r"^\d+\.lm_head", "output_layer", name)
    name = re.sub(rf"^{args.num_layers + 2}\.", "encoder.final_layernorm.", name)
    return "language_model." + re.sub(r"^\d+", lambda n: f"encoder.layers.{int(n[0]) - 2}", name)


def train_in_pipeline(case, args, axis, folder):
    if args.untie_embeddings_and_output_weights:
        first, last = LayerSpec(Embedding, args, axis), LayerSpec(PipelineHead, args, axis)
    else:
        tie = {"tied_weight_attr": "word_embeddings_weight"}
        first = TiedLayerSpec("embed", Embedding, args, axis, **tie)
        last = TiedLayerSpec(
            "embed", Embedding, args, axis, forward_fn=lambda own, x: own.word_embeddings(x), **tie
        )
    blocks = [LayerSpec(Block, args, axis) for _ in range(args.num_layers)]
    model = PipelineModule(
        [lambda ids: ids, first, *blocks, LayerSpec(Norm, args, axis), last],
        loss_fn=token_loss,
        topology=PipeModelDataParallelTopology(case.stages, case.tensor, case.replicas),
        partition_method="type:Block",
    )
    engine, scheduler = start_engine(case, args, model)
    for batch in batches(case.family, args)[:SAVED]:
        share = share_of(batch, case)
        engine.train_batch(iter([(share["text"], share["labels"])]))
    saved = client_state(case.family, args, SAVED)
    saved["universal_checkpoint_info"] |= {
        "vocabulary_parameter_patterns": [r"\d+.word_embeddings.weight", r"\d+.lm_head.weight"],
        "tp_replicated_parameter_patterns": [r"\d+.\w+_layernorm.weight", r"\d+.weight"],
        "parameter_with_row_parallelism_patterns": [
            r"\d+.mlp.dense_4h_to_h.weight",
            r"\d+.self_attention.dense.weight",
        ],
        "parameter_with_2_sub_params_cat_dim_0": [r"\d+.mlp.dense_h_to_4h.weight"],
    }
    engine.save_checkpoint(folder, client_state=saved)
    stages = [None] * distributed.get_world_size()
    distributed.all_gather_object(stages, state_in_engine(engine))
    # The last stage's copy of a tied embedding has positions that are never trained.
    return {
        name_outside_pipeline(name, args): state
        for stage in reversed(stages[axis.rank :: axis.size])
        for name, state in stage.items()
    }, scheduler.samples


def plain_steps(model, optimizer, scheduler, args, some_batches):
    curve = {"lm_loss": [], "grad_norm": []}
    for batch in some_batches:
        optimizer.zero_grad()
        losses = model(batch, VOCABULARIES[model.family])
        sum(losses).backward()
        squares = sum(
            each.grad.square().sum() / (1 if each.tensor_model_parallel else model.axis.size)
            for each in model.parameters()
        )
        norm = model.axis.summed(squares).sqrt()
        for parameter in model.parameters():
            parameter.grad *= min(1, args.clip_grad / (norm + 1e-6))
        optimizer.step()
        scheduler.step()
        curve["lm_loss"].append(losses[0].item())
        curve["grad_norm"].append(norm.item())
    return curve


def megatron_chunk(model, chunk, chunks):
    """The parameters of one of the pieces that a pipeline cuts the model into."""
    layers = len(model.language_model.encoder.layers) // chunks
    held = {}
    for name, parameter in model.named_parameters():
        if match := re.search(r"layers\.(\d+)", name):
            place, number = divmod(int(match[1]), layers)
            name = name.replace(match[0], f"layers.{number}")
        else:
            place = 0 if ".embedding." in name else chunks - 1
        if place == chunk:
            held[name] = parameter
    if chunk == chunks - 1 > 0:
        held["word_embeddings_for_head.weight"] = (
            model.language_model.embedding.word_embeddings_weight
        )
    return held


def megatron_file(case, args, model, optimizer, stage):
    turns = getattr(args, "virtual_pipeline_model_parallel_size", 1)
    chunks = [
        megatron_chunk(model, stage + turn * case.stages, turns * case.stages)
        for turn in range(turns)
    ]
    state = client_state(case.family, args, SAVED)
    for turn, chunk in enumerate(chunks):
        rounded = {
            name: (each.half() if args.fp16 else each).detach() for name, each in chunk.items()
        }
        state[f"model{turn}" if turns > 1 else "model"] = nested(rounded)
    own = make_optimizer(
        torch.nn.ParameterList(each for chunk in chunks for each in chunk.values()), args
    )
    masters = [group["params"] for group in own.param_groups]
    own.state.update({each: optimizer.state[each] for group in masters for each in group})
    state["optimizer"] = own.state_dict()
    if args.fp16:
        scaler = {"scale": torch.tensor([128.0]), "growth_tracker": 3, "hysteresis_tracker": 2}
        masters = [[each.detach() for each in group] for group in masters]
        state["optimizer"] = {
            "optimizer": own.state_dict(),
            "grad_scaler": scaler,
            "fp32_from_fp16_params": masters,
        }
    return state


def train_as_megatron(case, args, axis, folder):
    model = Model(args, axis, case.family)
    optimizer = make_optimizer(model, args)
    scheduler = Scheduler(optimizer, args)
    plain_steps(model, optimizer, scheduler, args, batches(case.family, args)[:SAVED])
    for stage in range(case.stages):
        name = f"mp_rank_{axis.rank:02}" + (f"_{stage:03}" if case.stages > 1 else "")
        place = folder / f"iter_{SAVED:07}" / name
        place.mkdir(parents=True)
        state = megatron_file(case, args, model, optimizer, stage)
        torch.save(
            state | {"opt_param_scheduler": scheduler.state_dict()}, place / "model_optim_rng.pt"
        )
    named = model.named_parameters()
    return {name: (each.detach(), optimizer.state[each]) for name, each in named}, scheduler.samples


def go_on(case, args, axis, state, applied_samples):
    model = Model(args, axis, case.family)
    optimizer = make_optimizer(model, args)
    for name, parameter in model.named_parameters():
        master, moments = state[name]
        parameter.data = master.clone()
        step = {"step": torch.tensor(applied_samples / args.global_batch_size)}
        optimizer.state[parameter] = step | {key: each.clone() for key, each in moments.items()}
    scheduler = Scheduler(optimizer, args, applied_samples)
    return plain_steps(model, optimizer, scheduler, args, batches(case.family, args)[SAVED:])


def run_rank(rank, ranks, case, folder):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(ranks)}
    distributed.init_process_group(
        "gloo", (folder.parent / "meeting").as_uri(), rank=rank, world_size=ranks
    )
    # Neither needs a compiler then: gloo does the sums, and AdamW gets the flat fp16 optimizer.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    sys.modules["deepspeed.runtime.engine"].FusedAdam = torch.optim.AdamW
    # It asks for fp16 instructions, but PyTorch computes without them too.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    deepspeed.init_distributed("gloo")
    torch.manual_seed(1)
    args = make_args(case.family, case.tensor, case.stages, **case.args)
    axis = Axis(case.tensor, rank % case.tensor)
    axis.group = own_group(lambda other: other // case.tensor)
    train = {
        "engine": train_in_engine,
        "pipeline": train_in_pipeline,
        "megatron": train_as_megatron,
    }
    curve = go_on(case, args, axis, *train[case.kind](case, args, axis, folder))
    if rank == 0:
        (folder / "expected.json").write_text(json.dumps(curve))
        (folder / "latest_checkpointed_iteration.txt").write_text(str(SAVED))
    distributed.barrier()


def add_universal(folder):
    ds_to_universal.main(
        Namespace(
            input_folder=str(folder / f"global_step{SAVED}"),
            output_folder=str(folder / f"global_step{SAVED}_universal"),
            num_extract_workers=1, num_merge_workers=1, keep_temp_folder=False, strict=True,
            inject_missing_state=False,
        )
    )  # fmt: skip


def make(name, case):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / name
        folder.mkdir()
        ranks = case.tensor * case.replicas * (1 if case.kind == "megatron" else case.stages)
        torch.multiprocessing.start_processes(
            run_rank, (ranks, case, folder), ranks, start_method="fork"
        )
        if name == "pipeline-bf16":
            add_universal(folder)
        (folder / "zero_to_fp32.py").unlink(missing_ok=True)  # DeepSpeed's own code.
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz") as archive:
            archive.add(folder, name)


if __name__ == "__main__":
    gc.freeze()  # DeepSpeed collects often, and would walk through all of PyTorch on each rank.
    for chosen in sys.argv[1:] or CASES:
        make(chosen, CASES[chosen])
