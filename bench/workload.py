"""The command lines that train one shape, on the same samples, in each engine."""

import json
import random
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from shapes import (
    BIAS_RATE,
    CLIP,
    GROUPS,
    LEARNING_RATE,
    MASKED_SHARE,
    ROUTED_SCALE,
    SHAPES,
    TOP_GROUPS,
    WEIGHT_DECAY,
    Shape,
)

OURS = "Megalith"
FAMILY_FLAGS = {
    "GPT-2": "",
    "Llama": """--swiglu --normalization rmsnorm --disable-bias-linear
        --use-rotary-position-embeddings""",
    "BERT": f"--model bert --model-form original --mask-prob {MASKED_SHARE}",
}
PACKING_FLAGS = "--reset-attention-mask --reset-position-ids"
FORTUNES = Path("/usr/share/games/fortunes")


def call(program: Path, *argv: object, output: TextIO | int = subprocess.DEVNULL) -> None:
    """If the program fails, this one ends with its message."""
    command = [str(program), *map(str, argv)]
    done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)


def download(model: str, *arguments: str) -> None:
    """Runs `hf download` in another process, since this one must stay small."""
    hub = Path(sys.executable).with_name("hf")
    subprocess.check_output([hub, "download", "--quiet", model, *arguments])


def deepseek_flags(shape: Shape) -> str:
    return f"""--multi-latent-attention --q-lora-rank {shape.latent} --kv-lora-rank {shape.latent}
        --qk-head-dim {shape.head_size} --qk-pos-emb-head-dim {shape.rotary_size}
        --v-head-dim {shape.head_size} --ffn-hidden-size {shape.dense_width}
        --moe-layer-freq [0]+[1]*{shape.layers - 1} --moe-ffn-hidden-size {shape.mlp}
        --moe-shared-expert-intermediate-size {shape.mlp} --moe-router-score-function sigmoid
        --moe-router-num-groups {GROUPS} --moe-router-group-topk {TOP_GROUPS}
        --moe-router-topk-scaling-factor {ROUTED_SCALE} --moe-router-enable-expert-bias
        --moe-router-bias-update-rate {BIAS_RATE}"""


def train_flags(shape: Shape) -> list[str]:
    experts = f"--qk-layernorm --num-experts {shape.experts} --moe-router-topk {shape.top_k}"
    return f"""
        --num-layers {shape.layers} --hidden-size {shape.hidden} --ffn-hidden-size {shape.mlp}
        --num-attention-heads {shape.heads} --num-key-value-heads {shape.key_value_heads}
        --vocab-size {shape.vocabulary} --max-position-embeddings {shape.positions}
        --seq-length {shape.length} --micro-batch-size {shape.batch}
        --hidden-dropout {shape.dropout} --attention-dropout {shape.dropout}
        {FAMILY_FLAGS[shape.family]} {PACKING_FLAGS if shape.packs_documents else ""}
        {"--untie-embeddings-and-output-weights" if shape.has_own_head else ""}
        {experts if shape.experts else ""} {deepseek_flags(shape) if shape.latent else ""}
        --lr {LEARNING_RATE} --lr-decay-style constant --weight-decay {WEIGHT_DECAY}
        --clip-grad {CLIP} --split 1 --eval-iters 0 --log-interval 1 --device cpu""".split()


@dataclass(frozen=True)
class Workload:
    """One shape, with its data in a scratch folder."""

    name: str
    program: Path
    threads: int
    folder: Path

    @property
    def shape(self) -> Shape:
        return SHAPES[self.name]

    @property
    def samples_per_update(self) -> int:
        return self.shape.batch

    def write_data(self, steps: int) -> None:
        """A token file for us, and for PyTorch the samples that we draw from it."""
        if self.shape.family == "BERT":
            self.write_sentences()
        else:
            self.write_random_tokens(steps)
        count = steps * self.samples_per_update
        self.write_output(["samples", *self.our_flags(steps), "--count", count], "samples.jsonl")

    def write_sentences(self) -> None:
        """Each collection of fortunes is one long document, which leaves little padding."""
        download("google-bert/bert-base-uncased", "vocab.txt", f"--local-dir={self.folder}")
        text = self.folder / "prose.jsonl"
        with text.open("w") as file:
            for name in ["computers", "literature", "people", "politics", "science", "work"]:
                document = (FORTUNES / name).read_text().replace("\n%\n", "\n\n")
                print(json.dumps({"text": document}), file=file)
        preprocess = ["preprocess", "--input", text, "--output-prefix", self.folder / "prose"]
        preprocess += ["--vocab-file", self.folder / "vocab.txt", "--split-sentences"]
        self.write_output(preprocess, "preprocess.log")

    def write_random_tokens(self, steps: int) -> None:
        generator = random.Random(0)
        text = self.folder / "random.jsonl"
        with text.open("w") as file:
            for _ in range(steps * self.samples_per_update + 1):
                ids = generator.choices(range(self.shape.vocabulary - 1), k=self.shape.length)
                print(json.dumps({"text": " ".join(map(str, ids))}), file=file)
        # The null tokenizer reads ids as they are written, and adds one of its own.
        preprocess = ["preprocess", "--input", text, "--output-prefix", self.folder / "random"]
        preprocess += ["--tokenizer-type", "NullTokenizer"]
        self.write_output(
            [*preprocess, "--vocab-size", self.shape.vocabulary - 1], "preprocess.log"
        )

    def write_output(self, arguments: Sequence[object], name: str) -> None:
        with (self.folder / name).open("w") as file:
            call(self.program, *arguments, output=file)

    def our_flags(self, steps: int) -> list[str]:
        data = [f"--data-path={self.folder / 'random_text_document'}"]
        if self.shape.family == "BERT":
            data = [f"--data-path={self.folder / 'prose_text_sentence'}"]
            data += [f"--vocab-file={self.folder / 'vocab.txt'}"]
        return [*train_flags(self.shape), *data, f"--train-iters={steps}"]

    def our_command(self, steps: int) -> list[str]:
        return [str(self.program), "train", *self.our_flags(steps), f"--threads={self.threads}"]

    def torch_command(self, script: str, steps: int) -> list[str]:
        flags = [f"--samples={self.folder / 'samples.jsonl'}", f"--steps={steps}"]
        flags += [f"--threads={self.threads}"]
        return [sys.executable, str(Path(__file__).with_name(script)), self.name, *flags]

    def commands(self, steps: int) -> dict[str, list[str]]:
        torch = self.torch_command("torch_train.py", steps)
        return {
            OURS: self.our_command(steps),
            "PyTorch eager": torch,
            "torch.compile": [*torch, "--compile"],
        }
