"""Generates from many prompts at once in Megalith and in transformers, and compares them.

Both decode greedily in fp32, on the cores that this process may use, from the same English prompts
of different lengths. The time is from the loaded model to the last token, so it includes reading
the prompts. Memory is the peak resident size of the process.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import add_program_flag, positive
from measure import watch
from workload import FORTUNES, OURS, download

PEER = "transformers"
SUMMARY = re.compile(r"generated (\d+) tokens in ([\d.]+) s")


@dataclass(frozen=True)
class Generation:
    texts: list[str]
    tokens_per_second: float
    peak_resident_bytes: int


def generate_in_transformers(model_name: str, prompts_file: Path, new_tokens: int) -> None:
    """Prints what `megalith generate --prompts` does."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    tokenizer = AutoTokenizer.from_pretrained(model_name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    prompts = [json.loads(line)["prompt"] for line in prompts_file.read_text().splitlines()]
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    generate = model.generate  # type: ignore[union-attr,unused-ignore]
    options = {"do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    with torch.inference_mode():
        generate(**inputs, **options, max_new_tokens=2)  # It touches all the weights.
        start = time.perf_counter()
        ids = generate(**inputs, **options, max_new_tokens=new_tokens)
    seconds = time.perf_counter() - start
    added = ids[:, inputs["input_ids"].shape[1] :]
    for text in tokenizer.batch_decode(added, skip_special_tokens=True):
        print(json.dumps({"text": text}))
    tokens = int((added != tokenizer.eos_token_id).sum())
    print(f"generated {tokens} tokens in {seconds:.3f} s", file=sys.stderr)


def measure(command: list[str]) -> Generation:
    output, summary = watch(command, SUMMARY)
    texts = [json.loads(line)["text"] for _, line in output.lines if line.startswith("{")]
    return Generation(texts, int(summary[1]) / float(summary[2]), output.peak_resident_bytes)


def write_prompts(path: Path, count: int) -> None:
    """The first 12 to 27 words of long fortunes."""
    fortunes = [text.split() for text in (FORTUNES / "science").read_text().split("\n%\n")]
    long_ones = [words for words in fortunes if len(words) > 60]
    prompts = [" ".join(long_ones[i % len(long_ones)][: 12 + i % 16]) for i in range(count)]
    path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--prompts", type=positive, default=16, help="how many, all at once")
    parser.add_argument("--new-tokens", type=positive, default=64, help="for each prompt")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each engine")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    add_program_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    model, new_tokens = arguments.model, arguments.new_tokens
    if arguments.peer:
        return generate_in_transformers(model, arguments.peer, new_tokens)
    if not Path(model).is_dir():
        download(model, "--include=*.json", "--include=*.safetensors", "--exclude=*/*")

    threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        prompts = Path(folder) / "prompts.jsonl"
        write_prompts(prompts, arguments.prompts)
        ours = [str(arguments.megalith), "generate", f"--load={model}", f"--prompts={prompts}"]
        ours += [f"--max-new-tokens={new_tokens}", f"--micro-batch-size={arguments.prompts}"]
        ours += ["--temperature=0", "--device=cpu", f"--threads={threads}"]
        peer = [sys.executable, __file__, *sys.argv[1:], f"--peer={prompts}"]
        rounds = [{OURS: measure(ours), PEER: measure(peer)} for _ in range(arguments.rounds)]

    speeds = {name: [runs[name].tokens_per_second for runs in rounds] for name in (OURS, PEER)}
    print(f"{model}, {arguments.prompts} prompts, {new_tokens} new tokens, {threads} threads\n")
    print("| Engine | Tokens/s | By round | Ratio | Peak memory (MiB) |\n|---|---|---|---|---|")
    for name, own in speeds.items():
        by_round = ", ".join(f"{speed:.0f}" for speed in own)
        ratio = median(own) / median(speeds[PEER])
        memory = max(runs[name].peak_resident_bytes for runs in rounds) >> 20
        print(f"| {name} | {median(own):.0f} | {by_round} | {ratio:.2f} | {memory} |")
    pairs = zip(rounds[0][OURS].texts, rounds[0][PEER].texts, strict=True)
    print(f"\n{sum(a == b for a, b in pairs)} of the {arguments.prompts} texts are the same.")


if __name__ == "__main__":
    main()
