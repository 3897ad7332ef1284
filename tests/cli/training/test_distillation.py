"""Knowledge distillation: against PyTorch, on parallel layouts, and with unsuitable teachers."""

import shutil

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.functional import cross_entropy, kl_div

from support.bert_t5_bart import BERT, ORIGINAL_T5, sentence_trainer
from support.chats import NUMBERS_TEMPLATE, chat, preprocess_chats, template_flag
from support.inference import NUMBERS, export, saved
from support.layouts import SGD, Layout, assert_same_curves
from support.planning import measured_and_planned, plan
from support.random_models import gpt2, llama, llama_like, starting_from
from support.reference_training import TOLERANCE, Recipe
from support.token_files import preprocess_texts, write_tokens
from support.training import (
    DROPOUT,
    GPT2,
    LLAMA,
    NO_TARGET,
    VOCABULARY,
    latest,
    results,
    resuming,
    saving,
    stored_bytes,
)

SHORT = "--train-iters 2 --seq-length 13 --micro-batch-size 1 --global-batch-size 4 --threads 1"
STUDENT = f"{LLAMA} --hidden-size 32 --ffn-hidden-size 24 --init-method-std 0.2 {SHORT}"
TEACHER = f"{GPT2} --num-layers 5 --hidden-size 48 --ffn-hidden-size 16 --init-method-std 0.3"
EXPERTS = "--num-experts 4 --topk 2 --moe-dropless"


def trained(trainer, *flags, name="teacher"):
    """The flags that distil a model of one iteration."""
    trainer.train(SHORT, flags, "--train-iters 1", saving(trainer.folder / name))
    return ["--kd --kd-temp 2 --load-teacher", trainer.folder / name]


def assert_follows_pytorch(trainer, recipe, student, teacher, *flags, weights=(1, 1), **options):
    """At temperature 2.5. `weights` are those of the labels and of the teacher."""
    alpha, beta = weights
    temperature = 2.5
    ids = min(student.config.vocab_size, teacher.config.vocab_size)

    def losses_of(model, batch):
        inputs, labels = (
            torch.tensor([sample[key] for sample in batch]) for key in ("input_ids", "labels")
        )
        is_target = labels != NO_TARGET
        # transformers keeps packed conversations apart by their positions.
        packing = {}
        if "position_ids" in batch[0]:
            packing["position_ids"] = torch.tensor([sample["position_ids"] for sample in batch])
        logits = model(inputs, **packing).logits[is_target]
        with torch.no_grad():
            taught = teacher(inputs, **packing).logits[is_target]
        log_q, log_p = ((x[:, :ids] / temperature).log_softmax(-1) for x in (logits, taught))
        divergence = kl_div(log_q, log_p, reduction="batchmean", log_target=True)
        return {
            "lm_loss": alpha * cross_entropy(logits, labels[is_target]),
            "kd_loss": beta * temperature**2 * divergence,
        }

    job = [recipe.flags, starting_from(student, trainer.folder), flags]
    kd = f"--kd --kd-temp {temperature} --kd-alpha-ce {alpha} --kd-beta-ce {beta} --load-teacher"
    log = trainer.train(job, kd, trainer.folder / "teacher", **options)
    samples = trainer.samples(job, "--count", recipe.updates * recipe.batch)
    expected = recipe.follow(student, samples, losses_of)
    expected["lm_loss"] = [loss / alpha for loss in expected["lm_loss"]]
    for name, column in expected.items():
        assert log.column(name) == pytest.approx(column, rel=TOLERANCE), name
    return samples


def gemma(**changes):
    sizes = {"head_dim": 8, "final_logit_softcapping": 2.0, "attn_logit_softcapping": None}
    return llama_like("gemma2", **sizes | changes)


def test_it_follows_pytorch_with_a_teacher_of_another_architecture(trainer):
    teacher = gpt2(n_layer=3, n_embd=48)  # Its config asks for dropout.
    saved(teacher, trainer.folder / "teacher")
    assert_follows_pytorch(trainer, Recipe(updates=5), llama(), teacher, weights=(1, 0.7))


def test_it_follows_pytorch_with_soft_caps_masked_tokens_and_a_weight_on_the_labels(trainer):
    """A third of the tokens are no targets, so the heads see only the others."""
    ids = torch.randint(VOCABULARY - 1, (400, 2), generator=torch.Generator().manual_seed(1))
    trainer.corpus = write_tokens(trainer.folder / "short", [[*two, 256] for two in ids.tolist()])
    teacher = gemma(hidden_size=48, final_logit_softcapping=3.0)
    saved(teacher, trainer.folder / "teacher")
    masks = "--eod-mask-loss --tokenizer-type NullTokenizer --vocab-size 256"
    samples = assert_follows_pytorch(
        trainer, Recipe(updates=3), gemma(), teacher, masks, weights=(0.3, 2)
    )
    assert samples[0]["labels"].count(NO_TARGET) >= 10


def test_it_follows_pytorch_on_packed_chats(trainer):
    records = [chat(f"{i} 7 {i + 9}", f"{i + 5} " * (1 + i % 4)) for i in range(10, 90)]
    template = template_flag(trainer.folder, NUMBERS_TEMPLATE)
    trainer.corpus = preprocess_chats(trainer.folder / "chats", records, NUMBERS, template)
    teacher = llama(hidden_size=32)
    saved(teacher, trainer.folder / "teacher")
    samples = assert_follows_pytorch(trainer, Recipe(updates=2), llama(), teacher)
    assert samples[0]["position_ids"].count(1) > 1


def test_it_follows_pytorch_over_several_chunks_of_logits(trainer):
    sizes = {"vocab_size": 4100, "hidden_size": 16, "num_hidden_layers": 1}
    teacher = llama(**sizes, intermediate_size=8)
    saved(teacher, trainer.folder / "teacher")
    recipe = Recipe(updates=1, length=32, batch=35, micro_batch=35)
    assert_follows_pytorch(trainer, recipe, llama(**sizes), teacher)


def test_lora_learns_from_a_teacher_that_has_adapters_too(trainer, tmp_path):
    start = starting_from(llama(), tmp_path)
    kd = trained(trainer, start, "--lora-rank 2 --lr 0.05")
    job = [SHORT, start, "--lora-rank 4 --lr 3e-3 --train-iters 3 --kd-alpha-ce 0", kd]
    merged = ["--load-teacher", export(tmp_path / "teacher", tmp_path / "merged")]
    learning, fixed = trainer.train(job), trainer.train(job, "--lr 0")
    assert learning.curve == pytest.approx(trainer.train(job, merged).curve, rel=TOLERANCE)
    assert learning.steps[-1]["kd_loss"] < fixed.steps[-1]["kd_loss"]


def words(folder, names):
    """A WordPiece tokenizer with these words, in the folder of a Hugging Face model."""
    folder.mkdir(exist_ok=True)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *names]
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "tokenizer.json"


WORDS = [f"w{i}" for i in range(VOCABULARY)]


@pytest.mark.parametrize("student_ids, teacher_ids", [(280, 400), (400, 280)])
def test_padding_is_no_difference_in_the_vocabulary(trainer, student_ids, teacher_ids):
    teacher = llama(vocab_size=teacher_ids, hidden_size=32)
    words(saved(teacher, trainer.folder / "teacher"), WORDS)
    words(trainer.folder / "start", WORDS)
    student = llama(vocab_size=student_ids)
    split = "--tensor-model-parallel-size 2"
    assert_follows_pytorch(trainer, Recipe(updates=2), student, teacher, split, ranks=2)


def test_a_teacher_with_another_vocabulary_is_named(trainer, tmp_path):
    teacher = saved(llama(vocab_size=300), tmp_path / "teacher")
    kd = ["--kd --load-teacher", teacher]
    trainer.refused(STUDENT, kd, naming=[teacher, "another vocabulary", "300 ids", "257"])

    words(teacher, [*WORDS[:7], "other", *WORDS[8:]])
    own = ["--tokenizer-type", "HFTokenizer", "--tokenizer-model", words(tmp_path / "own", WORDS)]
    student = STUDENT.replace(f"--vocab-size {VOCABULARY}", "")
    trainer.refused(student, own, kd, naming=[teacher, "id 12 is 'other' there, and 'w7'"])

    # Only the token files say what this student's ids stand for.
    trainer.corpus = preprocess_texts(tmp_path / "text", [" ".join(WORDS)], own)
    trainer.refused(student, "--vocab-size 300", kd, naming=[teacher, "another tokenizer"])


def test_megatrons_flags_are_checked_against_the_teacher(trainer, tmp_path):
    kd = trained(trainer, TEACHER, EXPERTS, "--num-layers 4 --max-position-embeddings 16")
    shapes = """--num-layers-teacher 4 --hidden-size-teacher 48 --num-attention-heads-teacher 8
        --num-experts-teacher 4"""
    plain = trainer.train(STUDENT, kd)
    mos = trainer.train(STUDENT, kd, shapes, "--num-experts-teacher 4 4 --mos --log-interval 1")
    assert mos.column("mos_loss") == plain.column("kd_loss")
    assert "| mos loss: " in mos.stdout
    for flag in shapes.split()[::2]:
        trainer.refused(STUDENT, kd, shapes, flag, 3, naming=[f"{flag} 3 contradicts the teacher"])
    for flags, naming in [
        ("--seq-length 17", "for the teacher, needs 17 positions"),
        ("--kd-alpha-ce 0 --kd-beta-ce 0", "nothing to learn"),
        ("--kd-temp 0", "--kd-temp"),
        ("--ds-sequence-parallel-fpdt", "a teacher that has experts"),
        (["--load-teacher", tmp_path / "absent"], "no such folder"),
    ]:
        trainer.refused(STUDENT, kd, flags, naming=naming)
    trainer.refused(STUDENT, "--kd", naming="--kd needs --load-teacher")
    assert "without --kd" in trainer.train(STUDENT, "--kd-temp 2").stderr


MIXED = Layout(tensor=2, sequence_parallel=True, pipeline=2, layers_per_chunk=1, zero_bubble=True)
FPDT = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-chunk-size 6"


@pytest.mark.parametrize(
    "layout, teacher, savers",
    [
        (MIXED, "", "--recompute-granularity full"),
        (Layout(context=2, data=2, zero=3, experts=2), EXPERTS, ""),
        (Layout(ulysses=2, zero=3), "", f"{FPDT} --offload-param cpu"),
    ],
    ids=["tensor,pipeline", "context,zero,experts", "ulysses,fpdt,offload"],
)
def test_a_layout_changes_nothing(trainer, layout, teacher, savers):
    kd = trained(trainer, TEACHER, teacher, "--make-vocab-size-divisible-by 1")
    job = [STUDENT, kd, SGD, DROPOUT, "--mtp-num-layers 1 --split 9,1 --eval-iters 1"]
    alone, spread = trainer.train(job), layout.train(trainer, job, savers)
    assert_same_curves(spread, alone)
    found, expected = ([line["kd_loss"] for line in results(log)] for log in (spread, alone))
    assert len(found) == 3
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("family", [BERT, ORIGINAL_T5], ids=["bert", "t5"])
def test_a_model_has_nothing_to_learn_from_itself(tmp_path, family):
    trainer = sentence_trainer(tmp_path)
    kd = trained(trainer, family, "--seq-length 48 --init-method-std 0.2")
    job = [SHORT, "--seq-length 48 --finetune --load", tmp_path / "teacher"]
    log = Layout(pipeline=2).train(trainer, job, kd)
    first, second = log.column("kd_loss")
    assert first == 0 and second > 1e-5
    assert log.column("grad_norm")[0] == pytest.approx(trainer.train(job).column("grad_norm")[0])
    gpt = [LLAMA.replace(f"--vocab-size {VOCABULARY}", ""), kd]
    trainer.refused(gpt, naming="cannot read the samples of a --model gpt")


def test_a_resumed_run_keeps_its_teachers_checkpoint_and_its_bits(trainer, tmp_path):
    kd = trained(trainer, TEACHER, "--lr-decay-style constant")
    job = [STUDENT, DROPOUT, "--bf16 --train-iters 3"]
    whole = trainer.train(job, kd, saving(tmp_path / "whole"))
    first = trainer.train(job, kd, resuming(tmp_path / "run"), "--exit-interval 2")
    for name in "staged", "repeated", "newer":
        shutil.copytree(tmp_path / "run", tmp_path / name)
    trainer.train(SHORT, resuming(tmp_path / "teacher"), "--lr-decay-style constant")
    assert results(first, trainer.train(job, resuming(tmp_path / "run"))) == results(whole)
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "whole")
    assert results(first, trainer.train(job, kd, resuming(tmp_path / "repeated"))) == results(whole)
    newer = ["--load-teacher", latest(tmp_path / "teacher")]
    assert results(first, trainer.train(job, newer, resuming(tmp_path / "newer"))) != results(whole)
    assert "kd_loss" not in trainer.train(job, resuming(tmp_path / "staged"), "--no-kd").steps[0]


def test_the_plan_counts_the_teacher_and_splits_it(trainer):
    kd = trained(trainer, TEACHER, "--num-layers 1 --num-attention-heads 3")
    measured, planned = measured_and_planned(trainer, 1, STUDENT, kd)
    assert measured == planned

    def memory(*flags):
        report = plan(trainer.arguments(STUDENT, "--device cpu", flags))
        return report["stages"][0]["memory_bytes"]

    assert memory(kd)["weights"] > memory()["weights"] + 4 * VOCABULARY * 48
    assert memory(kd)["optimizer_state"] == memory()["optimizer_state"]
    for flag in "--tensor-model-parallel-size", "--pipeline-model-parallel-size":
        trainer.refused(STUDENT, kd, flag, 2, naming=f"for the teacher {flag} 2", ranks=2)
    search = trainer.arguments(STUDENT, "--device cpu --world-size 2 --search")
    assert "--tensor-model" in str(plan(search))
    assert "--tensor-model" not in str(plan(search, kd))


def test_no_memory_grows_with_the_logits_or_the_micro_batches(trainer):
    large = "--vocab-size 30000 --hidden-size 16 --num-layers 2 --max-position-embeddings 8192"
    kd = trained(trainer, GPT2, large)

    def peak(*flags):
        job = trainer.arguments(STUDENT, large, kd, "--device cpu --seq-length 8192", flags)
        return plan(job)["peak_memory_bytes"]

    assert peak() < 4 * 8192 * 30000 / 3
    assert peak("--global-batch-size 64") == peak()
