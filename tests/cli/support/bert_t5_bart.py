"""BERT, T5 and BART: their small jobs here, and the same models in transformers."""

import torch
import transformers

from support.program import ROOT
from support.random_models import randomize
from support.training import DEFAULTS, NO_TARGET, Trainer

DATA = ROOT / "tests" / "data" / "megatron"
VOCAB_FILE = DATA / "wordpiece_vocab.txt"
SENTINELS = 10
VOCAB_SIZE = len(VOCAB_FILE.read_text().splitlines()) + 2 + SENTINELS
TOKENIZER = ["--vocab-file", VOCAB_FILE, "--vocab-extra-ids", SENTINELS]

SIZES = "--num-layers 2 --hidden-size 48 --num-attention-heads 4"
BERT = f"--model bert {SIZES} --num-layers 4"
ORIGINAL_BERT = f"{BERT} --model-form original"
T5 = f"--model t5 {SIZES}"
ORIGINAL_T5 = f"{T5} --model-form original"
BART = f"--model bart {SIZES}"


def sentence_trainer(folder):
    """Its samples are of many lengths, all short of --seq-length 48."""
    trainer = Trainer(folder, DATA / "corpus_c_text_sentence")
    trainer.defaults = [DEFAULTS, TOKENIZER, "--seq-length 48 --short-seq-prob 0.5"]
    return trainer


def bert(kind=transformers.BertForPreTraining, **changes):
    sizes = {
        "vocab_size": VOCAB_SIZE,
        "num_hidden_layers": 2,
        "hidden_size": 48,
        "num_attention_heads": 4,
        "intermediate_size": 80,
        "max_position_embeddings": 64,
    }
    return randomize(kind(kind.config_class(**sizes | changes)))


def t5(**changes):
    """Few buckets, so that short samples reach the last of them."""
    sizes = {
        "vocab_size": VOCAB_SIZE,
        "num_layers": 2,
        "num_decoder_layers": 3,
        "d_model": 48,
        "num_heads": 4,
        "d_kv": 8,
        "d_ff": 80,
        "relative_attention_num_buckets": 12,
        "relative_attention_max_distance": 20,
    }
    return randomize(
        transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes | changes))
    )


def t5_with_a_head(**changes):
    model = t5(tie_word_embeddings=False, **changes)
    model.lm_head.weight = torch.nn.Parameter(model.shared.weight.detach().flip(0))
    return model


def bart(**changes):
    sizes = {"vocab_size": VOCAB_SIZE, "d_model": 48, "max_position_embeddings": 64}
    for stack, layers in [("encoder", 3), ("decoder", 2)]:
        sizes |= {f"{stack}_layers": layers, f"{stack}_attention_heads": 4, f"{stack}_ffn_dim": 80}
    return randomize(
        transformers.BartForConditionalGeneration(transformers.BartConfig(**sizes | changes))
    )


def losses_of(model, samples):
    """The LM loss, and the sentence loss if any, of padded samples as `samples` prints them."""
    batch = {key: torch.tensor([sample[key] for sample in samples]) for key in samples[0]}
    labels, order = batch.pop("labels"), batch.pop("sop_label", None)
    output = model(**batch)
    logits = output.prediction_logits if "prediction_logits" in output else output.logits
    loss = torch.nn.functional.cross_entropy
    losses = {"lm_loss": loss(logits.flatten(0, 1), labels.flatten(), ignore_index=NO_TARGET)}
    if "seq_relationship_logits" in output:
        losses["sop_loss"] = loss(output.seq_relationship_logits, order)
    return losses
