"""Parts that train tiny models, and compare them with PyTorch, the CPU or each other."""

import shutil

from shapes import PARITY_SHAPES
from workload import train_flags

from .corpora import chains, fortune_files
from .machine import KIT
from .suites import PYTHON, sanitizer
from .task import Argument, Task, require
from .training import Trainer, latest_checkpoint, saving, stored_bytes

VOCABULARY = 257
DEFAULTS = f"""--vocab-size {VOCABULARY} --max-position-embeddings 128 --seq-length 32 --split 1
    --micro-batch-size 4 --global-batch-size 8 --train-iters 10 --lr 1e-3 --eval-iters 0
    --hidden-dropout 0 --attention-dropout 0 --threads 2"""
LLAMA = """--swiglu --normalization rmsnorm --disable-bias-linear --use-rotary-position-embeddings
    --untie-embeddings-and-output-weights"""
DROPOUT = "--hidden-dropout 0.1 --attention-dropout 0.1"
DOCUMENTS = "--eod-mask-loss --reset-position-ids --reset-attention-mask"
EXPERTS = "--num-experts 4 --topk 2 --expert-interval 1"
ROUTERS = """--num-experts 8 --moe-router-score-function sigmoid --moe-router-num-groups 2
    --moe-router-enable-expert-bias --moe-z-loss-coeff 0.01 --moe-aux-loss-coeff 0.01
    --moe-router-load-balancing-type seq_aux_loss --moe-shared-expert-intermediate-size 64
    --moe-shared-expert-gate --quick-geglu --activation-func-clamp-value 0.5"""
DELTA_NET = """--experimental-attention-variant gdn --layernorm-epsilon 1e-3
    --linear-num-key-heads 2 --linear-num-value-heads 4 --linear-key-head-dim 32
    --linear-value-head-dim 32"""
LATENT = """--multi-latent-attention --qk-layernorm --kv-lora-rank 32 --mtp-num-layers 1 --qk-clip
    --qk-clip-threshold 0.1 --softmax-type learnable --z-loss-coeff 0.01"""
GEMMA = """--branch-norms both --layernorm-zero-centered-gamma --sliding-window 16
    --attn-logit-softcapping 0.5 --final-logit-softcapping 2 --use-alibi-position-embeddings"""
# Between them they reach cuDNN's attention and ours, and every optimizer's kernels.
JOBS = {
    "llama-bf16": f"{LLAMA} --num-key-value-heads 1 --bf16",
    "gpt2-fp32-dropout": f"{DROPOUT} --optimizer lamb",
    "gpt2-fp16-documents": f"{DOCUMENTS} --fp16 --loss-scale 1024 --optimizer muon",
    "experts-bf16-state": f"{LLAMA} {DROPOUT} {EXPERTS} --bf16 --bf16-optimizer-state",
    "experts-sigmoid-fp32": ROUTERS,
    "delta-net-bf16": f"{LLAMA} {DELTA_NET} {DOCUMENTS} --bf16",
    "latent-attention-bf16": f"{LLAMA} {LATENT} --bf16",
    "soft-caps-bf16": f"{GEMMA} --bf16",
    "llama-fp8": f"{LLAMA} --ffn-hidden-size 256 --bf16 --fp8",
}
# On Hopper cuDNN takes the attention of every 16-bit job above that has dropout.
OWN_ATTENTION = f"{DROPOUT} --bf16 --portable-dropout --kv-channels 128"
LAYOUTS = {
    "ZeRO 3": (2, "--zero-stage 3"),
    "tensor and pipeline": (
        4,
        "--tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2",
    ),
    "interleaved": (
        2,
        "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1",
    ),
    "Ulysses": (2, "--ds-sequence-parallel-size 2"),
}
# Each type's flags, and the tolerances of the loss and of the gradient norm. Those of the 16-bit
# types are a quarter of the spacing of their numbers at 1, and four times that spacing.
PRECISIONS = {
    "fp32": ("", 1e-4, 1e-4),
    "bf16": ("--bf16", 2**-9, 2**-5),
    "fp16": ("--fp16 --initial-loss-scale 1024", 2**-12, 2**-8),
}


def small_trainer(task: Task) -> Trainer:
    """On a GPU, with heads of 64 and sequences of 128, which cuDNN takes in the 16-bit types."""
    sizes = "--num-layers 2 --hidden-size 128 --seq-length 128"
    sizes = sizes if task.gpu else "--num-layers 1 --hidden-size 32"
    return Trainer(task, DEFAULTS, sizes, "--num-attention-heads 2", chains(task, VOCABULARY))


def jobs_for(task: Task) -> dict[str, str]:
    return {name: job for name, job in JOBS.items() if task.has_fp8 or "--fp8" not in job}


def parity(task: Task) -> None:
    data = chains(task, 256)
    trainers = {}
    for name, shape in PARITY_SHAPES.items():
        folder = task.folder / name
        job = [train_flags(shape), data, "--threads 2 --train-iters", shape.steps]
        # Usual starting weights leave attention flat and biases zero, which would hide faults.
        rough = "--init-method-std 0.09 --lr 2e-2 --train-iters 2"
        task.megalith("train", job, rough, saving(folder / "start"))
        (weights,) = latest_checkpoint(folder / "start").glob("weights-*.safetensors")
        shutil.copy(weights, folder / "weights.safetensors")
        samples = task.megalith("samples", job, "--count", shape.steps * shape.batch)
        (folder / "samples.jsonl").write_text(samples.stdout)
        trainers[name] = Trainer(task, job, "--finetune --load", folder / "start")
    script = KIT / "bench" / "torch_parity.py"
    expected = task.json_from(PYTHON, script, [task.folder / name for name in trainers])
    for name, trainer in trainers.items():
        for precision, (flags, *tolerances) in PRECISIONS.items():
            with task.case(f"{name.removeprefix('parity-')} in {precision}") as case:
                found = trainer.train(flags)
                for key, most in zip(["lm_loss", "grad_norm"], tolerances, strict=True):
                    task.compare(f"{case}, {key}", found.column(key), expected[name][key], most)


def quickstart(task: Task) -> None:
    """As scripts/quickstart.sh does it, and again in bf16."""
    text = ["--input", fortune_files(task), "--max-document-bytes 2048 --document-separator %"]
    model, vocabulary = task.folder / "tokenizer.model", 2048 if task.gpu else 512
    task.megalith("tokenizer", text, "--vocab-size", vocabulary, "--allow-fewer --output", model)
    tokenizer = ["--tokenizer-type GPTSentencePieceTokenizer --tokenizer-model", model]
    task.megalith("preprocess", text, tokenizer, "--append-eod --output-prefix corpus")
    shorter = "--num-layers 1 --micro-batch-size 2 --train-iters 50 --eval-interval 50"
    recipe = [Argument(f"@{KIT / 'quickstart.args'}"), "" if task.gpu else shorter]
    trainer = Trainer(task, recipe, tokenizer, "--data-path corpus_text_document")
    ends = {}
    for precision in ["fp32", "bf16"]:
        metrics = trainer.train(PRECISIONS[precision][0], "--save", precision)
        first, held_out = metrics.column("lm_loss")[0], metrics.column("lm_loss", "validation")
        prompt = ["--prompt", Argument("The best way to"), "--max-new-tokens 40 --temperature 0"]
        sample = task.megalith("generate --load", precision, "--device", task.device, prompt).stdout
        task.note(precision, {"first_loss": first, "held_out_losses": held_out, "sample": sample})
        ends[precision] = held_out[-1:]
        # The frequencies of the tokens alone give less than 2.
        drop = first - held_out[-1]
        require(drop > (2 if task.gpu else 0.3), f"in {precision} the loss fell by only {drop:.2f}")
    task.compare("bf16's held-out loss", ends["bf16"], ends["fp32"], 0.03)


def bitwise(task: Task) -> None:
    """The same bits on a rerun, under --profile and after a resume."""
    trainer = small_trainer(task)
    for name, job in jobs_for(task).items():
        with task.case(name):
            first, again, halves = (task.folder / name / x for x in ["first", "again", "halves"])
            curve = trainer.train(job, saving(first)).curve
            task.compare(name, trainer.train(job, "--profile", saving(again)).curve, curve, 0)
            require(stored_bytes(again) == stored_bytes(first), "a rerun stores other bits")
            trainer.train(job, saving(halves), "--exit-interval 7")
            trainer.train(job, saving(halves), "--load", halves)
            require(stored_bytes(halves) == stored_bytes(first), "a resume stores other bits")


def fast_flags(task: Task) -> None:
    """--fast-attention and --tune-gemms change only the rounding, and tuning survives a resume."""
    trainer, job = small_trainer(task), JOBS["llama-bf16"]
    whole, resumed = task.folder / "whole", task.folder / "resumed"
    plain = trainer.train(job).curve
    task.compare("--fast-attention", trainer.train(job, "--fast-attention").curve, plain, 2**-7)
    tuned = trainer.train(job, "--tune-gemms --save-interval 4 --save", whole)
    task.compare("--tune-gemms", tuned.curve, plain, 2**-7)
    trainer.train(job, "--tune-gemms --load", whole / "iter_0000004", saving(resumed))
    require(stored_bytes(resumed) == stored_bytes(whole), "a tuned resume stores other bits")


def against_cpu(task: Task) -> None:
    """What PyTorch cannot repeat: FP8's roundings, the experts' routing and our dropout masks."""
    trainer = small_trainer(task)
    jobs = {name: job for name, job in jobs_for(task).items() if "fp8" in name or "experts" in name}
    for name, job in {**jobs, "gpt2-bf16-dropout": f"{DROPOUT} --bf16"}.items():
        with task.case(name):
            flags = [job, "--train-iters 4 --portable-dropout"]
            found, expected = trainer.train(flags), trainer.train(flags, "--device cpu")
            for key, most in zip(["lm_loss", "grad_norm"], PRECISIONS["bf16"][1:], strict=True):
                task.compare(f"{name}, {key}", found.column(key), expected.column(key), most)


def ranks(task: Task) -> None:
    """Over MPI where the ranks share one GPU, and over NCCL where each has its own."""
    sizes = "--num-layers 4 --hidden-size 64 --num-attention-heads 8 --num-key-value-heads 2"
    batch = "--micro-batch-size 2 --global-batch-size 12 --train-iters 4 --threads 1"
    job = [LLAMA, sizes, batch, DROPOUT, DOCUMENTS, "--portable-dropout"]
    trainer = Trainer(task, DEFAULTS, job, chains(task, VOCABULARY))
    alone = trainer.train().curve
    for name, (count, flags) in LAYOUTS.items():
        with task.case(name, share=0.25):
            found = trainer.train(flags, "--audit-interval 1", ranks=count)
            task.compare(name, found.curve, alone, 1e-5)


def sanitized(task: Task, tool: str) -> None:
    under, trainer = sanitizer(task, tool), small_trainer(task)
    for name, job in {"gpt2-bf16-own-attention": OWN_ATTENTION, **jobs_for(task)}.items():
        with task.case(name):
            trainer.train(
                job, "--train-iters 2 --micro-batch-size 2 --global-batch-size 4", under=under
            )
