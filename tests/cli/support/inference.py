"""Runs eval, generate and export, and compares their results with transformers."""

import json

import pytest
import torch
import transformers

from support.program import run
from support.token_files import write_tokens
from support.training import EOD, VOCABULARY

IDS = torch.randint(VOCABULARY, (100,), generator=torch.Generator().manual_seed(0))

# With these flags a prompt and its continuation are numbers.
NUMBERS = ["--tokenizer-type", "NullTokenizer", "--vocab-size", EOD]


def saved(model, folder, **options):
    model.save_pretrained(folder, **options)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def evaluate(folder, data, *flags):
    return json.loads(run("eval", "--load", folder, "--data-path", data, "--json", *flags).stdout)


@torch.no_grad()
def summed_loss(model, ids, length):
    """The loss summed over every token but the first, in samples of `length` targets."""
    samples = zip(ids[:-1].split(length), ids[1:].split(length), strict=True)
    return sum(
        torch.nn.functional.cross_entropy(
            model(inputs[None]).logits[0].double(), targets, reduction="sum"
        ).item()
        for inputs, targets in samples
    )


def assert_same_loss(folder, model):
    """On random ids, the loss of random weights moves with any logit that is wrong."""
    data = write_tokens(folder.parent / "ids", [IDS.numpy()])
    ours = evaluate(folder, data, "--seq-length", len(IDS))["loss"]
    assert ours == pytest.approx(summed_loss(model, IDS, len(IDS)) / (len(IDS) - 1), abs=2e-6)


def numbers(ids):
    return " ".join(map(str, ids))


@torch.no_grad()
def greedy(model, ids, count):
    """Runs the whole sequence again for every token, with no cache, and never stops early."""
    ids = list(ids)
    for _ in range(count):
        ids.append(model(torch.tensor([ids])).logits[0, -1].argmax().item())
    return ids


def generate(folder, prompt, count, *flags):
    """Greedy, unless the flags say otherwise."""
    request = ["--prompt", prompt, "--max-new-tokens", count, "--temperature", 0]
    return run("generate", "--load", folder, request, *flags).stdout.removesuffix("\n")


def assert_generates_alike(folder, model, prompt, count):
    """The greedy continuation of a list of ids is that of the model in transformers."""
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)[0]
    text = generate(folder, " ".join(map(str, prompt)), count, NUMBERS)
    assert [int(word) for word in text.split()] == ids.tolist()


def export(source, output, *flags):
    run("export", "--load", source, "--output", output, *flags)
    return output


def load_strict(folder, kind=transformers.AutoModelForCausalLM, **options):
    """Loads the folder in transformers, and asserts that no tensor is missing or unexpected."""
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model
