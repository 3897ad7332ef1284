"""BERT as DeepSpeed's users run it: with LAMB in fp16, and at shapes that broke its fused layer.

With WHOLE_SHAPES set, the shapes keep all their layers and samples; that is meant for a GPU.
"""

import csv
import os
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support.bert_t5_bart import TOKENIZER, VOCAB_SIZE, bert, losses_of
from support.inference import export
from support.program import ROOT, run
from support.random_models import starting_from
from support.token_files import write_sentences
from support.tokenization import FORTUNES, model_flags
from support.training import DEFAULTS, Trainer, saving

DATA = ROOT / "tests" / "data"
SHAPES = list(csv.DictReader((DATA / "bert-shapes.tsv").read_text().splitlines(), delimiter="\t"))

# The error of a tensor's gradient, relative to its norm; fp16 has 11 bits.
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}
LR = 1e4


def test_lamb_trains_through_overflows_and_validation_at_another_shape(tmp_path):
    text = ["--input", FORTUNES / "science", FORTUNES / "work", "--document-separator", "%"]
    tokenizer = model_flags("SentencePieceTokenizer", tmp_path / "pieces.model")
    run("tokenizer", text, "--vocab-size", 600, "--output", tmp_path / "pieces.model")
    run("preprocess", text, tokenizer, "--split-sentences", "--output-prefix", tmp_path / "text")
    trainer = Trainer(tmp_path, tmp_path / "text_text_sentence")
    trainer.defaults = [
        "--deepspeed --deepspeed_transformer_kernel --deepspeed_config",
        DATA / "jobs" / "bert-lamb.json",
        tokenizer,
    ]
    job = """--model bert --num-layers 2 --hidden-size 64 --num-attention-heads 2 --seq-length 64
        --masking whole-word --max-predictions-per-seq 8 --train-iters 40 --lr-decay-style constant
        --split 9,1 --eval-interval 20 --eval-iters 1 --eval-micro-batch-size 3"""
    # So small a model does not overflow at the initial loss scale, so the scale must grow first.
    job += " --loss-scale-window 4"
    log = trainer.train(job, ranks=2)
    skipped = log.column("skipped")
    assert 2 <= sum(skipped) <= 15
    assert log.column("loss_scale")[0] == 2**20
    first, *_, last = log.events("validation")
    assert last["lm_loss"] < first["lm_loss"] < log.column("lm_loss")[0]
    assert last["sop_loss"] == pytest.approx(np.log(2), abs=0.1)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda row: "-".join(row.values()))
def test_a_shape_gives_the_gradients_of_transformers(tmp_path, shape):
    batch, hidden, length, heads, layers = (
        int(shape[key]) for key in ("batch", "hidden", "sequence", "heads", "layers")
    )
    if "WHOLE_SHAPES" not in os.environ:
        batch, layers = (1, 1) if hidden >= 1024 else (min(batch, 16), 2)
    kind = {"pre": transformers.MegatronBertForPreTraining, "post": transformers.BertForPreTraining}
    model = bert(
        kind[shape["norm"]],
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=heads,
        intermediate_size=4 * hidden,
        max_position_embeddings=length,
    )
    texts = np.random.default_rng(0).integers(5, VOCAB_SIZE // 2, (64, length - 3))
    documents = [np.array_split(text, 2) for text in texts]
    trainer = Trainer(tmp_path, write_sentences(tmp_path / "random", documents))
    trainer.defaults = [
        DEFAULTS,
        TOKENIZER,
        starting_from(model, tmp_path),
        f"--seq-length {length} --short-seq-prob 0",
        f"--micro-batch-size {batch} --global-batch-size {batch}",
        f"--train-iters 1 --optimizer sgd --lr {LR} --weight-decay 0 --clip-grad 0",
        "--fp16 --loss-scale 64" if shape["precision"] == "fp16" else "",
    ]
    trainer.train("--no-save-optim", saving(tmp_path / "run"))
    samples = trainer.samples("--count", batch)
    assert max(sum(sample["attention_mask"]) for sample in samples) == length
    sum(losses_of(model, samples).values()).backward()

    after = load_file(export(tmp_path / "run", tmp_path / "after") / "model.safetensors")
    whole = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
    for name, before in model.named_parameters():
        error = ((before - after[name]) / LR - before.grad).norm()
        # Some gradients, as that of the keys' bias, are zero but for rounding.
        assert error <= TOLERANCES[shape["precision"]] * max(before.grad.norm(), whole / 100), name
    shutil.rmtree(tmp_path)
