"""No layout changes a random job.

A case trains in one process, and again on one layout that pauses and on another that resumes. It
then evaluates on a third, exports and generates. MEGALITH_SEEDS=FIRST,COUNT runs other cases than
CI's. A case's folder has the commands that it ran, in commands.sh.
"""

import json
import math
import os
import shlex
import shutil
import subprocess
import warnings
from dataclasses import replace

import pytest

from support import program, ranks
from support.chats import NUMBERS_TEMPLATE, chat, preprocess_chats, template_flag
from support.json_lines import write_json_lines
from support.random_jobs import (
    ID_TOKENIZER,
    Layout,
    Rng,
    distillation_and_ema,
    draw_job,
    draw_layout,
)
from support.token_files import preprocess_texts
from support.training import Log, layer_norms, to_argv

FIRST, COUNT = map(int, os.environ.get("MEGALITH_SEEDS", "0,36").split(","))
FP32_TOLERANCE = 1e-5
LOW_PRECISION_TOLERANCE = 0.1
# All but SGD divide by the gradient's size, which magnifies the rounding of a tiny one.
ADAPTIVE_TOLERANCE = 1e-2
MEASURES = ["lm_loss", "sop_loss", "moe_loss", "mtp_loss", "z_loss", "grad_norm", "params_norm"]
TASK_MEASURES = ["perplexity", "bits_per_byte"]
ONE_THREAD = "--device cpu --threads 1"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Three corpora of numbers, each read as ids, as the words of vocab.txt and as chats."""
    folder = tmp_path_factory.mktemp("random")
    rng = Rng(5)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(5, 289))]
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")

    def sentence():
        length = rng.randint(2, 9)
        return " ".join(str(5 + int(rng.paretovariate(0.3)) % 280) for _ in range(length))

    for name, count in [("large", 300), ("small", 40), ("held", 12)]:
        texts = [[sentence() for _ in range(rng.randint(2, 6))] for _ in range(count)]
        preprocess_texts(folder / f"words_{name}", texts, ["--vocab-file", folder / "vocab.txt"])
        preprocess_texts(folder / f"ids_{name}", texts, [*ID_TOKENIZER.split(), "--append-eod"])
        turns = [[each[: rng.randint(1, 8)].strip() for each in text[:4]] for text in texts]
        flags = [*ID_TOKENIZER.split(), *template_flag(folder, NUMBERS_TEMPLATE)]
        preprocess_chats(folder / f"chats_{name}", [chat(*each) for each in turns], flags)
    tasks = {
        "last_word": [{"context": sentence(), "target": sentence().split()[0]} for _ in range(7)],
        "texts": [{"text": " ".join(sentence() for _ in range(size))} for size in (1, 2, 9)],
    }
    for name, items in tasks.items():
        write_json_lines(folder / f"{name}.jsonl", items)
    return folder


def largest_gap(got, wanted):
    assert got.keys() == wanted.keys()
    return max(abs(got[key] - value) / (abs(value) or 1) for key, value in wanted.items())


class Case:
    def __init__(self, root, seed, optimizer=None, lr_scale=1):
        rng = Rng(seed)
        self.job = draw_job(rng)
        self.layouts = [draw_layout(rng, self.job) for _ in range(3)]
        distillation_and_ema(rng, self.job)
        self.optimizer = optimizer or self.job.optimizer
        self.lr = lr_scale * (0.02 if self.optimizer == "sgd" else 1e-3)
        self.folder = root / f"{seed}-{self.optimizer}-{lr_scale}"
        self.folder.mkdir()
        if self.job.teacher:
            self.train_alone("teacher", self.job.teacher, "--no-kd --exit-interval 1")

    def run(self, *flags, count=1, last_arguments=()):
        arguments = [*to_argv(flags), *last_arguments]
        command = ranks.command(count, arguments) if count > 1 else program.command(arguments)
        with (self.folder / "commands.sh").open("a") as log:
            print(shlex.join(command), file=log)
        return ranks.launch(command, cwd=self.folder, timeout=300).stdout

    def train(self, layout, save, *flags):
        """Gives every number that the run has logged so far."""
        job = [self.job.flags, f"--optimizer {self.optimizer} --lr {self.lr}", ONE_THREAD]
        place = f"--save {save} --load {save}"
        self.run("train", job, layout.mesh, layout.training, place, flags, count=layout.ranks)
        log = Log.read(self.folder / save / "metrics.jsonl")
        return {
            (line.get("event"), line.get("corpus"), line["iteration"], key): (
                math.log(line[key]) if key == "perplexity" else line[key]
            )
            for line in log.lines
            for key in (TASK_MEASURES if "task" in line else MEASURES)
            if line.get(key) is not None
        } | {
            place: value
            for place, value in (layer_norms(log) if log.events("layer_norms") else {}).items()
            if place[-1] in ("activation_rms", "weight_norm")
        }

    def train_alone(self, save, *flags):
        return self.train(
            Layout(1, [], [f"--micro-batch-size {self.job.micro_batch}"]), save, flags
        )

    def is_chaotic(self):
        """Whether one process parts from itself when the learning rate changes in its last bit."""
        nudged = self.train_alone("nudged", "--lr", self.lr * (1 + 2**-23))
        return largest_gap(nudged, self.train_alone("again")) > FP32_TOLERANCE

    def gap_between_layouts(self, checks_bits=False):
        first, second, _ = self.layouts
        alone = self.train_alone("one")
        self.train(first, "many", "--exit-interval 3")
        if checks_bits:
            shutil.copytree(self.folder / "many", self.folder / "resumed")
            assert self.train(first, "resumed") == self.train(first, "unbroken")
        if "--reproducible-sums" in self.job.flags and first.ranks > 1:
            fewest = replace(first, ranks=first.fewest_ranks)
            assert self.train(fewest, "fewest", "--zero-shard-size 1") == self.train(first, "all")
        return largest_gap(self.train(second, "many"), alone)

    def score(self, model, *flags, count=1):
        held = f"--data-path {self.job.corpus('held')} --micro-batch-size 2 --json"
        report = json.loads(self.run("eval --load", model, held, ONE_THREAD, flags, count=count))
        return {key: report[key] for key in ("loss", "tokens")}

    def generate(self, model, *flags):
        prompt = ["--prompt", "7 9 8 6" if self.job.is_causal else "7 9 [MASK] 6"]
        greedy = "--max-new-tokens 5 --temperature 0"
        return self.run("generate --load", model, greedy, ONE_THREAD, flags, last_arguments=prompt)

    def check_batched_generation(self, layout):
        prompts = ["7 9 8 6", "5", "8 8 6"] if self.job.is_causal else ["7 9 [MASK] 6", "[MASK]"]
        write_json_lines(self.folder / "prompts.jsonl", [{"prompt": text} for text in prompts])
        request = f"generate --load many --prompts prompts.jsonl --max-new-tokens 4 {ONE_THREAD}"
        tensor = int(layout.mesh[0].split()[1])
        together = self.run(request, "--tensor-model-parallel-size", tensor, count=tensor)
        assert together.count("\n") == len(prompts)
        assert together == self.run(request, "--micro-batch-size 1")

    def export(self):
        """False for a model that no Hugging Face type can express."""
        command = program.command("export", "--load", "many", "--output", "hf")
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode in (0, 2), done.stderr
        return done.returncode == 0

    def check_use(self):
        third = self.layouts[2]
        score = self.score("many")
        spread = self.score("many", third.mesh, count=third.ranks)
        assert largest_gap(spread, score) <= FP32_TOLERANCE
        text = self.generate("many") if self.job.length >= 10 else None
        if text is not None:
            self.check_batched_generation(third)
        if not self.export():
            return
        if self.job.is_causal:
            masks = [flag for flag in self.job.flags if flag.startswith("--reset")]
            exported = self.score("hf", masks, "--seq-length", self.job.length)
            assert largest_gap(exported, score) <= FP32_TOLERANCE
        if text is not None:
            assert self.generate("hf", [ID_TOKENIZER] * self.job.is_causal) == text


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_job_is_the_same_on_random_layouts(root, seed):
    case = decisive = Case(root, seed)
    is_low_precision = bool(case.job.precision)
    gap = case.gap_between_layouts(checks_bits=is_low_precision or seed % 3 == 0)
    if (
        not is_low_precision
        and case.optimizer != "sgd"
        and FP32_TOLERANCE < gap <= ADAPTIVE_TOLERANCE
    ):
        warnings.warn(f"{case.optimizer} gave a gap of {gap:.1e}, so SGD decides", stacklevel=1)
        decisive = Case(root, seed, "sgd")
        gap = decisive.gap_between_layouts()
    if not is_low_precision and gap > FP32_TOLERANCE and decisive.is_chaotic():
        warnings.warn(f"chaos gave a gap of {gap:.1e}, so fixed weights decide", stacklevel=1)
        gap = Case(root, seed, "sgd", lr_scale=0).gap_between_layouts()
    assert gap <= (LOW_PRECISION_TOLERANCE if is_low_precision else FP32_TOLERANCE), case.folder
    case.check_use()
    shutil.rmtree(case.folder)
