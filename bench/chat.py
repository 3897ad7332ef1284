"""Tunes SmolLM2-135M on chats, in full and with LoRA, in Megalith and in transformers with PEFT.

Both sides train in fp32 on the CPU, on the same packed conversations, and run the head only where
there is a target. Speed is that of the median warm step, and memory is the peak resident size.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from harness import parse_with_common_flags, positive, run_rounds
from measure import WARM_UP_STEPS, Measurement, warm_step_seconds
from report import describe_setup, median_and_spread
from shapes import CLIP, LEARNING_RATE, WEIGHT_DECAY
from workload import FORTUNES, OURS, Workload

MODEL = "HuggingFaceTB/SmolLM2-135M"
TEMPLATE = Path(__file__).resolve().parents[1] / "examples" / "chat_template.jinja"
LORA_RANKS = {"full": 0, "lora": 16}
TIMED_STEPS = 3
NO_TARGET = -100


@dataclass(frozen=True)
class ChatWorkload(Workload):
    model: str
    length: int
    compiles: bool

    def write_data(self, steps: int) -> None:
        """A prompt is three fortunes and a reply is one, so about a quarter are targets."""
        generator = random.Random(0)
        texts = [
            text for text in (FORTUNES / "wisdom").read_text().split("\n%\n") if len(text) < 200
        ]
        with (self.folder / "chats.jsonl").open("w") as file:
            for _ in range(steps * self.length // 16):
                *prompt, reply = generator.choices(texts, k=4)
                turns = {"user": "\n".join(prompt), "assistant": reply}
                messages = [{"role": role, "content": text} for role, text in turns.items()]
                print(json.dumps({"messages": messages}), file=file)
        preprocess = ["preprocess", "--chat", "--input", self.folder / "chats.jsonl"]
        preprocess += ["--tokenizer-type", "HFTokenizer", "--tokenizer-model", self.model]
        preprocess += ["--chat-template", TEMPLATE, "--output-prefix", self.folder / "chats"]
        self.write_output(preprocess, "preprocess.log")
        self.write_output(["samples", *self.our_flags(steps), "--count", steps], "samples.jsonl")

    def our_flags(self, steps: int) -> list[str]:
        rank = LORA_RANKS[self.name]
        flags = f"""--seq-length {self.length} --micro-batch-size 1 --train-iters {steps}
            --lr {LEARNING_RATE} --lr-decay-style constant --weight-decay {WEIGHT_DECAY}
            --clip-grad {CLIP} --split 1 --eval-iters 0 --log-interval 1 --device cpu
            {f"--lora-rank {rank} --lora-alpha {2 * rank}" if rank else ""}"""
        data = self.folder / "chats_messages_document"
        return [f"--init-from={self.model}", f"--data-path={data}", *flags.split()]

    def commands(self, steps: int) -> dict[str, list[str]]:
        script = Path(__file__).with_name("torch_chat.py")
        peer = [sys.executable, str(script), self.model, f"--lora-rank={LORA_RANKS[self.name]}"]
        peer += [f"--samples={self.folder / 'samples.jsonl'}", f"--steps={steps}"]
        peer += [f"--threads={self.threads}"]
        name = "transformers with PEFT" if LORA_RANKS[self.name] else "transformers"
        compiled = {f"{name}, compiled": [*peer, "--compile"]} if self.compiles else {}
        return {OURS: self.our_command(steps), name: peer, **compiled}

    def tokens_per_second(self, run: Measurement) -> float:
        """A sample's tokens end with its last target."""
        lines = (self.folder / "samples.jsonl").read_text().splitlines()[WARM_UP_STEPS:]
        tokens = [
            max(i + 1 for i, label in enumerate(json.loads(line)["labels"]) if label != NO_TARGET)
            for line in lines
        ]
        steps = zip(tokens, warm_step_seconds(run.step_ends), strict=True)
        return median(count / seconds for count, seconds in steps)


@dataclass(frozen=True)
class ChatResult:
    tuning: str
    engine: str
    tokens_per_second_by_round: list[float]
    peak_resident_bytes: int
    ratio_to_fastest_peer: float

    @property
    def table_row(self) -> str:
        speed = median_and_spread(self.tokens_per_second_by_round)
        figures = f"{self.peak_resident_bytes / 2**20:,.0f} | {self.ratio_to_fastest_peer:.2f}×"
        return f"| `{self.tuning}` | {self.engine} | {speed} | {figures} |"


def summarize(workload: ChatWorkload, rounds: dict[str, list[Measurement]]) -> list[ChatResult]:
    speeds = {
        engine: list(map(workload.tokens_per_second, runs)) for engine, runs in rounds.items()
    }
    to_beat = max(median(speeds[engine]) for engine in rounds if engine != OURS)
    return [
        ChatResult(
            workload.name,
            engine,
            speeds[engine],
            max(run.peak_resident_bytes for run in runs),
            median(speeds[engine]) / to_beat,
        )
        for engine, runs in rounds.items()
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tunings", nargs="+", choices=LORA_RANKS, default=list(LORA_RANKS))
    parser.add_argument("--model", default=MODEL, help="a Hugging Face folder in place of SmolLM2")
    parser.add_argument("--seq-length", type=positive, default=512, help="tokens in a step")
    parser.add_argument("--compile", action="store_true", help="also torch.compile (minutes more)")
    return parse_with_common_flags(parser)


def main() -> None:
    arguments = parse_arguments()
    if arguments.model == MODEL:
        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        hub = Path(sys.executable).with_name("hf")
        subprocess.check_output([hub, "download", "--quiet", MODEL, *files])
    program, threads = arguments.megalith.resolve(), len(os.sched_getaffinity(0))
    setup = describe_setup(program, arguments.rounds)
    setup |= {name: version(name) for name in ("transformers", "peft")}
    results: list[ChatResult] = []
    for name in arguments.tunings:
        with tempfile.TemporaryDirectory() as folder:
            options = arguments.model, arguments.seq_length, arguments.compile
            workload = ChatWorkload(name, program, threads, Path(folder), *options)
            runs = run_rounds(workload, arguments.steps or TIMED_STEPS, arguments.rounds)
            results += summarize(workload, runs)
    if arguments.json:
        print(json.dumps({**setup, "results": [asdict(result) for result in results]}, indent=2))
        return
    print(", ".join(f"{key}: {value}" for key, value in setup.items()))
    print(
        "\n| Tuning | Engine | Tokens/s | Peak MiB | To the fastest peer |\n|---|---|--:|--:|--:|"
    )
    print("\n".join(result.table_row for result in results))


if __name__ == "__main__":
    main()
