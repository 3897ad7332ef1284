"""Draws small jobs, and layouts that can run them. Every new feature joins these draws."""

import math
import random
from dataclasses import dataclass, field

LLAMA = "--swiglu --normalization rmsnorm --disable-bias-linear --use-rotary-position-embeddings"
ID_TOKENIZER = "--tokenizer-type NullTokenizer --vocab-size 310"
OPTIMIZERS = ["adam", "adam", "sgd", "sgd", "sgd", "lamb", "lion", "adagrad", "muon", "sophiag"]
PRECISIONS = ["--bf16", "--bf16 --fp8", "--fp16 --initial-loss-scale 131072 --hysteresis 1"]


class Rng(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, probability, *flags):
        """Each of the flags with that probability."""
        return [flag for flag in flags if self.chance(probability)]

    def maybe_one(self, probability, *flags):
        return self.some(probability, self.choice(flags))


@dataclass
class Job:
    """The flags that make the run, and what a layout must know about them."""

    family: str
    heads: int
    blocks: int
    length: int
    mlp_width: int
    experts: int
    batch: int
    micro_batch: int
    """Experts depend on it, so with them every layout keeps it."""
    optimizer: str
    ramps_up: bool = False
    has_window: bool = False
    has_delta_net: bool = False
    has_chats: bool = False
    precision: str = ""
    flags: list = field(default_factory=list)
    teacher: list = field(default_factory=list)
    """With distillation, how its teacher's flags differ from these."""

    @property
    def is_causal(self):
        return self.family in ("gpt", "llama", "neox")

    def drop(self, *names):
        """Removes the flags that contain any of these."""
        self.flags[:] = [flag for flag in self.flags if not any(name in flag for name in names)]

    def corpus(self, name):
        """One of "large", "small" and "held", in the folder above the case's."""
        if self.has_chats:
            return f"../chats_{name}_messages_document"
        return f"../{'ids' if self.is_causal else 'words'}_{name}_text_document"


@dataclass
class Layout:
    ranks: int
    mesh: list
    """The flags that `eval` takes too."""
    training: list
    fewest_ranks: int = 1
    """With as little data parallelism as the other sizes allow."""


def architecture(rng, job):
    key_value_heads = rng.choice([n for n in range(1, job.heads + 1) if job.heads % n == 0])
    flags = [
        f"--num-layers {job.blocks} --num-attention-heads {job.heads}",
        f"--hidden-size {job.heads * rng.choice([4, 6, 10])}",
        f"--ffn-hidden-size {job.mlp_width}",
        f"--hidden-dropout {rng.choice([0, 0.1])} --attention-dropout {rng.choice([0, 0.2])}",
        *rng.some(0.4, "--untie-embeddings-and-output-weights"),
        *rng.some(0.4, "--make-vocab-size-divisible-by 1"),
        *rng.some(0.4, f"--num-key-value-heads {key_value_heads}"),
        *rng.some(0.12, "--kv-channels 8", "--qk-layernorm"),
        *rng.some(0.12, "--apply-residual-connection-post-layernorm"),
    ]
    if job.family == "llama":
        extras = rng.some(0.15, "--add-qkv-bias", "--rotary-percent 0.5", "--use-rope-scaling")
        return [*flags, LLAMA, *extras]
    if job.family == "neox":
        flags += ["--model-form neox", *rng.some(0.3, "--sequential-residual")]
    others = ["--geglu", "--relu", "--squared-relu", "--disable-bias-linear"]
    others.append("--quick-geglu --activation-func-clamp-value 0.5 --glu-linear-offset 1")
    return flags + rng.maybe_one(0.3, *others)


def deepseek_pieces(rng, job):
    """Latent attention and multi-token prediction."""
    flags = rng.some(0.25, f"--mtp-num-layers {rng.randint(1, 2)}")
    if "--fp8" in job.precision or rng.chance(0.7):
        return flags
    rivals = ("--num-key-value-heads", "--kv-channels", "--apply-residual", "-across-heads")
    job.drop(*rivals, "--attention-output-gate")
    return [
        *flags,
        f"--multi-latent-attention --kv-lora-rank {rng.choice([3, 8])} --qk-head-dim 5",
        f"--qk-pos-emb-head-dim {rng.choice([2, 6])} --v-head-dim {rng.choice([3, 7, 12])}",
        *rng.some(0.5, "--q-lora-rank 7", "--qk-layernorm"),
    ]


def hybrid(rng, job):
    """The sizes also suit FP8. For the epsilon, see DELTA_NET in training.py."""
    job.has_delta_net = True
    interval = rng.randint(2, 3)
    if interval > job.blocks:  # No layer keeps softmax attention.
        job.drop("--qk-clip")
    return [
        f"--experimental-attention-variant gdn --linear-attention-freq {interval}",
        f"--linear-num-key-heads {job.heads} --linear-key-head-dim 16 --linear-value-head-dim 16",
        f"--linear-num-value-heads {job.heads * rng.randint(1, 2)}",
        f"--linear-conv-kernel-dim {rng.choice([1, 2, 4])} --layernorm-epsilon 1e-3",
        *rng.some(0.7, "--attention-output-gate"),
    ]


def dense_pieces(rng, job):
    """What Gemma, OLMo, SmolLM3 and BLOOM add to the decoder."""
    flags = rng.some(0.15, "--layernorm-zero-centered-gamma", "--softmax-scale 0.2")
    flags += rng.some(0.15, "--qk-layernorm --qk-layernorm-across-heads", "--no-rope-freq 2")
    flags += rng.some(0.15, "--add-attention-output-bias")
    if job.has_window and job.blocks > 1:
        flags += rng.some(0.5, "--window-attn-skip-freq 2", "--rotary-window-theta 30")
    if "--use-rope-scaling" not in job.flags:
        scalings = ["--rotary-scaling-factor 4", "--rotary-seq-len-interpolation-factor 3"]
        flags += rng.maybe_one(0.2, *scalings)
    if job.family == "neox":
        return flags
    if "--apply-residual-connection-post-layernorm" not in job.flags:
        # A norm of a branch's few small outputs magnifies their rounding, even in one process.
        wide = f"--hidden-size {16 * job.heads}"
        flags += rng.maybe_one(0.3, f"--branch-norms output {wide}", f"--branch-norms both {wide}")
    return flags + rng.some(0.15, "--scale-embeddings", "--embed-layernorm")


def next_token_objective(rng, job):
    job.has_window = rng.chance(0.2)
    return [
        ID_TOKENIZER,
        *[f"--sliding-window {rng.randint(1, 12)}"] * job.has_window,
        *rng.some(0.35, "--eod-mask-loss", "--reset-position-ids", "--reset-attention-mask"),
    ]


def denoising_objective(rng, job):
    flags = [
        f"--model {job.family} --vocab-file ../vocab.txt",
        f"--model-form {rng.choice(['megatron', 'original'])}",
        *rng.some(0.3, "--masking token", "--short-seq-prob 0.6"),
    ]
    if job.family == "bert":
        return flags + rng.maybe_one(0.5, "--bert-no-binary-head", "--bert-sentence-task next")
    decoder_blocks = rng.randint(1, 3)
    job.blocks += decoder_blocks
    return [
        *flags,
        f"--decoder-num-layers {decoder_blocks} --vocab-extra-ids 20",
        f"--decoder-seq-length {rng.choice([11, 16, 21])}",
    ]


def moe(rng, job):
    forms = ["--moe-dropless", "--disable-moe-token-dropping", "--mlp-type residual"]
    shared = "--moe-shared-expert-intermediate-size 192"
    pre_softmax = "--moe-router-pre-softmax"
    routers = [
        "--moe-router-score-function sigmoid --moe-router-topk-scaling-factor 2.5",
        "--moe-router-enable-expert-bias --moe-router-bias-update-rate 0.01",
        "--moe-router-load-balancing-type seq_aux_loss",
        pre_softmax,
        *["--moe-router-num-groups 2"] * (job.experts == 4),
    ]
    top_k = rng.randint(1, 2)
    flags = [
        f"--num-experts {job.experts} --topk {top_k}",
        f"--expert-interval {rng.randint(1, min(2, job.blocks))}",
        *rng.maybe_one(0.6, *forms),
        *rng.some(0.3, "--moe-ffn-hidden-size 192", "--add-router-bias", "--moe-z-loss-coeff 0.01"),
        *rng.maybe_one(0.4, shared, f"{shared} --moe-shared-expert-gate"),
    ]
    router = rng.some(0.3 * rng.chance(0.6), *routers)
    if router and top_k == 1 and pre_softmax not in router:
        router.append(pre_softmax)  # The only gate would otherwise be 1.
    return flags + router


def softmax_forms(rng, job):
    flags = rng.some(0.12, "--attn-logit-softcapping 0.5", "--final-logit-softcapping 2")
    flags += rng.some(0.15, "--softmax-type learnable", "--z-loss-coeff 0.01")
    if job.family in ("gpt", "bert", "bart"):
        flags += rng.some(0.2, "--use-alibi-position-embeddings")
    if not any("--qk-layernorm" in flag for flag in job.flags):
        flags += rng.some(0.2, "--qk-clip --qk-clip-threshold 0.05")
    return flags


def recipe(rng, job):
    large, small = job.corpus("large"), job.corpus("small")
    is_megatrons = job.family != "bart" and "--bert-sentence-task next" not in job.flags
    job.ramps_up = not job.experts and rng.chance(0.25)
    return [
        f"--data-path {rng.choice([large, f'0.7 {large} 0.3 {small}', f'{large} {small}'])}",
        f"--seq-length {job.length} --global-batch-size {job.batch} --seed {rng.randint(1, 999)}",
        "--train-samples 120 --rampup-batch-size 12 12 30" if job.ramps_up else "--train-iters 6",
        f"--lr-decay-style cosine --weight-decay 0.1 --clip-grad {rng.choice([0, 0.5, 1])}",
        "--split 80,15,5 --eval-iters 1 --eval-interval 2 --log-params-norm --log-interval 1",
        f"--log-layer-norms-interval {job.micro_batch + 1}",
        *rng.some(0.15 * is_megatrons, "--data-order megatron"),
        *rng.some(0.15, "--train-range-to-skip 2 2"),
    ]


def modern_recipe(rng, job):
    groups = ["*embedding.words:frozen", "*layers.0.*.weight:frozen", "*.gain:frozen"]
    groups.remove(rng.choice(groups))  # All three together may leave nothing to train.
    groups += ["*layers.0.*:lr_scale=0.5", "*.gain:weight_decay=0.3,lr_scale=2"]
    groups += ["*.experts.1.*:frozen", "*.router.*:frozen"] * bool(job.experts)
    wsd = "samples 36" if job.ramps_up else "iters 4"
    flags = [
        *(f"--param-group {group}" for group in rng.some(0.25, *groups)),
        *rng.some(0.25, "--decoupled-lr 0.003", f"--lr-decay-style WSD --lr-wsd-decay-{wsd}"),
        *rng.some(0.15, "--zero-init-output-projections"),
    ]
    if not job.is_causal:
        return flags
    mup = "--use-mup --mup-base-hidden-size 12 --mup-embedding-mult 2"
    fim = "--fim-data --fim-prefix-token 1 --fim-middle-token 2 --fim-suffix-token 3"
    return [
        *flags,
        *rng.some(0.3 * (job.optimizer != "lamb"), mup),
        *rng.some(0.3 * (job.length > 3), fim),
        *rng.some(0.3 * ("--data-order megatron" not in job.flags), "--document-packing best-fit"),
    ]


def lora(rng, job):
    job.drop("--qk-clip")
    return [
        f"--lora-rank {rng.choice([1, 3, 16])}",
        *rng.some(0.5, "--lora-alpha 5"),
        *rng.some(0.25, "--param-group *.gain:trained", "--param-group *layers.0.*.lora_a:frozen"),
    ]


def extremes(rng, job):
    """Odd sizes, sharp attention and low precision. These override earlier flags."""
    job.length = rng.choice([1, 2, 3, 5, 67, 130, 300] if job.is_causal else [8, 9, 70, 140])
    if rng.chance(0.4):
        job.mlp_width = rng.choice([1, 2, 3, 257])
    job.precision = "".join(rng.maybe_one(0.3, *PRECISIONS))
    flags = [
        f"--seq-length {job.length} --init-method-std {rng.choice([0.1, 0.2])} {job.precision}",
        "--log-num-zeros-in-grad",
        f"--ffn-hidden-size {job.mlp_width}",
        *rng.some(0.4, f"--kv-channels {rng.choice([4, 20, 64, 72])}"),
        *rng.some(0 if job.experts else 0.3, "--eval-micro-batch-size 1"),
        *rng.some(0.1, "--no-position-embedding"),
    ]
    if "--fp8" in job.precision:
        flags.append(f"--hidden-size {16 * job.heads} --ffn-hidden-size 192 --kv-channels 16")
    return flags


def conversations(rng, job):
    """Alone or in a blend with text. Many are too long for a sample."""
    text = job.corpus("small")
    job.has_chats = True
    job.drop("--data-path", "--data-order megatron")
    return [f"--data-path {job.corpus('large')}", *rng.some(0.3, text)]


def schedules(rng, job):
    """Of the batch size and the sequence length. They need the job's final length."""
    steps = f"""--no-rampup-batch-size --step-batch-size-schedule 0:12 {30 * job.length}:{job.batch}
        --dialect megatron-deepspeed"""
    flags = rng.some(0.4 * job.ramps_up, steps)
    if job.family in ("t5", "bart") or rng.chance(0.75):
        return flags
    return [
        *flags,
        f"--curriculum-schedule {rng.choice(['fixed_linear', 'fixed_root'])} --curriculum-iters 5",
        f"--curriculum-min-seq-length 3 --curriculum-seq-length-step {rng.randint(1, 3)}",
        *rng.some(0.4 * job.is_causal, "--curriculum-method reshape"),
    ]


def draw_job(rng):
    job = Job(
        family=rng.choice(["gpt", "llama", "llama", "neox", "bert", "t5", "bart"]),
        heads=rng.choice([1, 2, 3, 4, 4, 6, 8, 12]),
        blocks=rng.randint(1, 5),
        length=rng.choice([13, 16, 17, 24, 31]),
        mlp_width=rng.choice([9, 23, 40, 67]),
        experts=rng.choice([0, 0, 0, 0, 2, 3, 4, 5]),
        batch=rng.choice([12, 24]),
        micro_batch=rng.choice([1, 2, 3]),
        optimizer=rng.choice(OPTIMIZERS),
    )
    parts = [architecture, *[moe] * bool(job.experts)]
    parts += [next_token_objective if job.is_causal else denoising_objective, softmax_forms, recipe]
    parts += [dense_pieces] * job.is_causal
    for part in parts + [extremes] * rng.chance(0.4):
        job.flags += part(rng, job)
    has_plain_block = "--apply-residual-connection-post-layernorm" not in job.flags
    if job.family in ("gpt", "llama") and has_plain_block and rng.chance(0.25):
        job.flags += hybrid(rng, job)
    if job.family in ("gpt", "llama"):
        job.flags += deepseek_pieces(rng, job)
    if rng.chance(0.6):
        job.flags += modern_recipe(rng, job)
    if any("--qk-layernorm-across-heads" in flag for flag in job.flags):
        job.drop("--qk-clip")
    if job.is_causal and job.length >= 13 and rng.chance(0.3):
        job.flags += conversations(rng, job)
    sums = ["--reproducible-sums", *["--grad-reduce-in-bf16"] * bool(job.precision)]
    job.flags += rng.maybe_one(0.6 if job.precision else 0.3, *sums)
    if rng.chance(0.2):
        job.flags += lora(rng, job)
    job.flags += schedules(rng, job)
    # It takes no draw, so that each seed keeps its job.
    if job.family != "bert" and job.batch == 12 and job.length >= 3:
        job.flags.append("--eval-tasks ../last_word.jsonl ../texts.jsonl")
    return job


def distillation_and_ema(rng, job):
    """The teacher has other sizes, and the case trains it in the folder `teacher`."""
    job.flags += rng.some(0.3, "--ema-decay 0.7")
    if rng.chance(0.7):
        return
    layers = next(flag for flag in job.flags if flag.startswith("--num-layers")).split()[1]
    job.teacher = [
        f"--hidden-size {16 * job.heads} --seed 1000 --make-vocab-size-divisible-by 8",
        f"--init-method-std {0.25 / job.heads**0.5}",  # So that it shows in the gradient.
        *rng.some(0.5, f"--num-layers {int(layers) + 1}"),
    ]
    job.flags += ["--kd --load-teacher teacher", *rng.some(0.5, "--kd-temp 2", "--kd-alpha-ce 0.5")]


def draw_sizes(rng, job):
    """Tensor, Ulysses, context, pipeline and data parallelism, and the micro-batch."""
    while True:
        tensor, pipeline, data = (rng.choice([1, 1, 2, 2, 3, 4]) for _ in range(3))
        ulysses, context = (rng.choice([1, 1, 1, 2, 3]) for _ in range(2))
        micro_batch = job.micro_batch if job.experts else rng.choice([1, 2, 3, 4, 6])
        if (
            tensor * ulysses * context * pipeline * data <= rng.choice([4, 8])
            and job.heads % (tensor * ulysses * (context if job.has_delta_net else 1)) == 0
            and tensor <= job.mlp_width
            and pipeline <= job.blocks
            and (12 if job.ramps_up else job.batch) % (data * micro_batch) == 0
        ):
            return tensor, ulysses, context, pipeline, data, micro_batch


def memory_savers(rng, job, zero_stage, micro_batch, may_chunk):
    flags = []
    if may_chunk and job.is_causal and not job.experts and not job.has_window and rng.chance(0.5):
        fpdt = "--ds-sequence-parallel-fpdt"
        # The time grows with the square of the number of chunks, and each has its own collectives.
        chunk = max(rng.choice([3, 5, 8, 20]), micro_batch * job.length // 32)
        flags += [fpdt, f"{fpdt}-chunk-size {chunk}"]
        flags += rng.some(0.5, f"{fpdt}-offloading")
    if job.optimizer != "muon" and rng.chance(0.35):
        flags.append(f"--nvme-path nvme --offload-optimizer {rng.choice(['cpu', 'nvme'])}")
        if zero_stage == 3:
            flags += rng.maybe_one(0.6, "--offload-param cpu", "--offload-param nvme")
    if not rng.chance(0.4):
        return flags + rng.some(0.25, "--recompute-granularity selective")
    return [
        *flags,
        f"--recompute-granularity full --recompute-method {rng.choice(['uniform', 'block'])}",
        f"--recompute-num-layers {rng.randint(1, 2)}",
        *rng.some(0.4, "--checkpoint-in-cpu", "--partition-activations"),
    ]


def draw_layout(rng, job):
    tensor, ulysses, context, pipeline, data, micro_batch = draw_sizes(rng, job)
    zero_stage = rng.randint(0, 3)
    mesh = [
        f"--tensor-model-parallel-size {tensor} --ds-sequence-parallel-size {ulysses}",
        f"--pipeline-model-parallel-size {pipeline} --zero-stage {zero_stage}",
        f"--context-parallel-size {context}",
        *rng.some(0.5 * (tensor > 1), "--sequence-parallel"),
    ]
    replicas = data * ulysses * context
    divisors = [n for n in range(1, replicas + 1) if replicas % n == 0]
    holders = rng.choice([n for n in divisors if n <= max(job.experts, 1)])
    mesh += [f"--moe-expert-parallel-size {holders}"] * bool(job.experts)
    if zero_stage and replicas > 1:
        mesh += rng.some(0.5, f"--zero-shard-size {rng.choice(divisors[1:-1] or [1])}")
    zero_bubble = rng.some(0.4 * (pipeline > 1), "--enable-zbh1-pipeline")
    may_interleave = 1 < pipeline <= job.blocks // 2
    training = [
        f"--micro-batch-size {micro_batch} --audit-interval 1",
        *zero_bubble,
        *rng.some(0.3, "--no-async-save"),
        *rng.some(0.4 * may_interleave, "--num-layers-per-virtual-pipeline-stage 1"),
        *memory_savers(
            rng, job, zero_stage, micro_batch, may_chunk=not zero_bubble and context == 1
        ),
    ]
    training += rng.some(0.5 * (pipeline > 1), "--enable-eager-1f1b")
    mesh += rng.some(0.7 * (tensor > 1), f"--tp-comm-overlap-chunks {rng.randint(1, 5)}")
    fewest = math.lcm(ulysses * context, holders)
    return Layout(tensor * pipeline * replicas, mesh, training, tensor * pipeline * fewest)
