"""`preprocess --chat`, and training on conversations. All conversations here are model-written."""

import gzip
import json
import random
import shutil
import struct
import sys
from itertools import pairwise
from pathlib import Path

import pyarrow
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download
from pyarrow import parquet

from support.chats import (
    TEMPLATES,
    WITH_JINJA,
    chat,
    preprocess_chats,
    template_flag,
    without_generation_blocks,
)
from support.inference import evaluate, export, load_strict
from support.json_lines import write_json_lines
from support.layouts import SGD, Layout, assert_matches_one_process
from support.planning import plan
from support.program import needs_arrow, refused, run
from support.random_models import gpt2, llama, starting_from
from support.reference_training import TOLERANCE, Recipe
from support.token_files import preprocess_texts, write_tokens
from support.tokenization import LLAMA_OPTIONS, fortunes, model_flags, read_documents
from support.training import DROPOUT, NO_TARGET, Trainer, results, resuming, saving

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>"]
SPECIAL += ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|eom_id|>"]
SIZE = 420
LENGTH = 96
CHATML = without_generation_blocks(TEMPLATES["qwen3"])

CHATS = [
    chat("Hello", "Hi there."),
    chat(" Spaces around \n", "\n  and here too  \n", system="Be brief."),
    chat("a", "a", "assistant", "user", "a", "assistant\na", system="a"),
    chat("漢字 🙂?", "é, e\u0301 and 🙂", "{{ 1 }} {% x %}", '"quoted" \\ <b>bold</b>'),
    chat("Think", "<think>\nfirst\n</think>\n\nOne", "Again", "<think>second</think>Two"),
    chat("Say nothing", "", "And now?", "<b>Something"),
    chat("An open end", "Closed", "Never answered"),
]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Orléans"}}}
TOOL_CHATS = [
    {
        "tools": [{"type": "function", "function": {"name": "weather", "description": "a < b"}}],
        "messages": [
            {"role": "user", "content": "Is it warm?"},
            {"role": "assistant", "content": content, "tool_calls": [CALL], "thinking": thought},
            {"role": "tool", "content": result},
            {"role": "assistant", "content": "Yes.", "tool_calls": None},
        ],
    }
    for content, thought, result in [(None, None, {"c": 25}), ("I will look.", "Hmm", "25")]
] + [chat("Look", "<think>a</think>Looking", "<tool_response>1</tool_response>", "Found")]


def train_tokenizer(folder, kind):
    """Byte-level as Llama 3's and Qwen's, or with a space before the first word only."""
    model = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<s>"))
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    if kind == "bytes":
        model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        model.decoder = tokenizers.decoders.ByteLevel()
    else:
        model.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n"]
    options = {"vocab_size": SIZE - 2, "special_tokens": SPECIAL, "initial_alphabet": alphabet}
    model.train_from_iterator(fortunes("pets"), tokenizers.trainers.BpeTrainer(**options))
    model.add_tokens(["<think>", "</think>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=model, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.save_pretrained(folder)
    return tokenizer, model_flags("HFTokenizer", folder)


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    return {kind: train_tokenizer(tmp_path_factory.mktemp(kind), kind) for kind in ("bytes", "sp")}


@pytest.fixture(scope="module")
def chatml(tmp_path_factory, vocabularies):
    return [*vocabularies["bytes"][1], *template_flag(tmp_path_factory.mktemp("chatml"), CHATML)]


def read_chats(prefix):
    """The ids and the mask of each conversation."""
    pairs = zip(read_documents(prefix), read_documents(f"{prefix}.loss_mask"), strict=True)
    return [(ids, mask) for (ids,), (mask,) in pairs]


def reference(tokenizer, template, record):
    found = tokenizer.apply_chat_template(
        record["messages"],
        tools=record.get("tools"),
        chat_template=template,
        return_assistant_tokens_mask=True,
    )
    return found["input_ids"], found["assistant_masks"]


def learnt(tokenizer, ids, mask):
    return tokenizer.decode([token for token, kept in zip(ids, mask, strict=True) if kept])


def files_of(prefix):
    found = {path.name: path.read_bytes() for path in prefix.parent.glob(prefix.name + ".*")}
    assert len(found) == 6
    return {name.removeprefix(prefix.name): contents for name, contents in found.items()}


@pytest.mark.parametrize("has_blocks", [False, True], ids=["unmarked", "marked"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_ids_and_masks_are_those_of_transformers(tmp_path, vocabularies, name, has_blocks):
    tokenizer, flags = vocabularies["sp" if name in ("gemma", "mistral") else "bytes"]
    template = TEMPLATES[name]
    records = CHATS + TOOL_CHATS * ("tool_calls" in template)
    given = template_flag(tmp_path, template if has_blocks else without_generation_blocks(template))
    found = read_chats(preprocess_chats(tmp_path / "chats", records, flags, given))
    for record, ours in zip(records, found, strict=True):
        assert ours == reference(tokenizer, template, record), learnt(tokenizer, *ours)


def test_smollm2s_base_model_takes_the_template_of_its_instruct_model(tmp_path):
    base, instruct = (
        Path(snapshot_download(f"HuggingFaceTB/SmolLM2-{name}", allow_patterns="*token*.json"))
        for name in ("135M", "135M-Instruct")
    )
    flags = [*model_flags("HFTokenizer", base), "--chat-template", instruct]
    prefix = preprocess_chats(tmp_path / "chats", CHATS, flags)
    tokenizer = transformers.AutoTokenizer.from_pretrained(instruct)
    for record, (ids, mask) in zip(CHATS, read_chats(prefix), strict=True):
        assert ids == tokenizer.apply_chat_template(record["messages"])["input_ids"]
        answers = [m["content"] for m in record["messages"] if m["role"] == "assistant"]
        # The header's line end is one token with the white space that starts an answer.
        expected = ["\n" * answer.startswith("\n") + answer + "<|im_end|>" for answer in answers]
        assert learnt(tokenizer, ids, mask) == "".join(expected)
    stamp = json.loads(Path(f"{prefix}.stamp.json").read_text())
    assert stamp["turn_end"] == tokenizer.eos_token_id != stamp["eod"]


@pytest.mark.parametrize("name", ["llama3", "qwen3"])
def test_a_special_tokens_name_in_a_message_stays_text(tmp_path, vocabularies, name):
    tokenizer, flags = vocabularies["bytes"]
    template = without_generation_blocks(TEMPLATES[name])

    def record(names):
        tools = [{"type": "function", "function": {names: names}}]
        return chat(f"Type {names}", f"<{names}> it is", system=names) | {"tools": tools}

    names = "".join(SPECIAL)
    records = [record(names), record("word")]
    prefix = preprocess_chats(tmp_path / "chats", records, flags, template_flag(tmp_path, template))
    (ids, mask), (usual_ids, usual_mask) = read_chats(prefix)
    assert [i for i in ids if i < len(SPECIAL)] == [i for i in usual_ids if i < len(SPECIAL)]
    assert tokenizer.decode(ids) == tokenizer.decode(usual_ids).replace("word", names)
    usual = learnt(tokenizer, usual_ids, usual_mask)
    assert learnt(tokenizer, ids, mask) == usual.replace("word", names)


def test_a_turn_of_weight_0_is_not_learnt_and_an_end_token_always_is(tmp_path, vocabularies):
    tokenizer, flags = vocabularies["bytes"]
    record = chat("One", "wrong", "Two", "right")
    record["messages"][1]["weight"] = 0
    leaves_end_out = TEMPLATES["gemma"].replace(
        " + '<end_of_turn>' }}{% endgeneration %}", " }}{% endgeneration %}<end_of_turn>"
    )
    assert leaves_end_out != TEMPLATES["gemma"]
    for template in leaves_end_out, without_generation_blocks(leaves_end_out):
        given = template_flag(tmp_path, template)
        (found,) = read_chats(preprocess_chats(tmp_path / "chats", [record], flags, given))
        assert learnt(tokenizer, *found) == "right<end_of_turn>"


# As in GLM's template, a turn ends only where the next message opens.
WITHOUT_END_TOKENS = r"""
{%- for m in messages %}
  {%- if m.role == 'assistant' %}{{ '<|im_start|>' }}{% generation %}{{ '\n' + m.content }}
    {%- for call in m.tool_calls %}{{ ' ' + call.function.name }}{% endfor %}{% endgeneration %}
  {%- else %}{{ ('<|eom_id|>' if m.role == 'tool' else '<|eot_id|>') + '\n' + m.content }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>' }}{% endif %}
""".strip()


def test_a_template_without_end_tokens_still_teaches_the_model_to_stop(tmp_path, vocabularies):
    tokenizer, flags = vocabularies["bytes"]
    calling = TOOL_CHATS[1]["messages"]
    cases = [  # A conversation, the token that is appended to it, and what is learnt.
        (chat("Hello", "Hi"), "<|eot_id|>", "\nHi<|eot_id|>"),
        (chat("a", "b", "c", "d"), "<|eot_id|>", "\nb<|eot_id|>\nd<|eot_id|>"),
        (chat("a", "b", "Never answered"), "", "\nb<|eot_id|>"),
        ({"messages": calling[:2]}, "<|eom_id|>", "\nI will look. weather<|eom_id|>"),
        ({"messages": calling}, "<|eot_id|>", "\nI will look. weather<|eom_id|>\nYes.<|eot_id|>"),
    ]
    records = [record for record, _, _ in cases]
    for template in WITHOUT_END_TOKENS, without_generation_blocks(WITHOUT_END_TOKENS):
        given = template_flag(tmp_path, template)
        found = read_chats(preprocess_chats(tmp_path / "chats", records, flags, given))
        for (record, appended, expected), (ids, mask) in zip(cases, found, strict=True):
            usual, _ = reference(tokenizer, WITHOUT_END_TOKENS, record)
            assert ids == usual + tokenizer.encode(appended, add_special_tokens=False)
            assert learnt(tokenizer, ids, mask) == expected


def test_every_form_of_a_conversation_gives_the_same_files(tmp_path, chatml):
    turns = [("Old", "Older"), ('Sum {these}\n\n1 "2\\', "3")]
    usual = chat(*(text for pair in turns for text in pair), system="Add.")
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    sharegpt = [{"from": names[m["role"]], "value": m["content"]} for m in usual["messages"]]
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in usual["messages"]]
    alpaca = {"instruction": "Sum {these}", "input": '1 "2\\', "output": "3", "system": "Add."}
    forms = [
        {"id": 7, "conversations": sharegpt},
        {"conversations": sharegpt[1:], "system": "Add.", "tools": ""},
        {"messages": parts},
        alpaca | {"history": turns[:1]},
    ]
    expected = files_of(preprocess_chats(tmp_path / "usual", [usual] * len(forms), chatml))
    lines = write_json_lines(tmp_path / "forms.jsonl", forms).read_text()
    (tmp_path / "windows.txt").write_bytes((lines + "\n").replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "array.json").write_text(json.dumps(forms, indent=2), encoding="utf-8-sig")
    (tmp_path / "array.gz").write_bytes(gzip.compress(json.dumps(forms).encode()))
    write_json_lines(tmp_path / "named.jsonl", [{"chosen": sharegpt, "messages": []}] * len(forms))
    inputs = [["forms.jsonl"], ["windows.txt"], ["array.json"], ["array.gz"]]
    inputs.append(["named.jsonl", "--json-keys", "chosen"])
    for given in inputs:
        flags = ["--chat", "--output-prefix", "out", "--input", *given]
        run("preprocess", flags, chatml, cwd=tmp_path, env=WITH_JINJA)
        assert files_of(tmp_path / "out_messages_document") == expected, given


@needs_arrow
def test_parquet_keeps_weights_tool_calls_and_other_nested_values(tmp_path, chatml):
    def calling(**arguments):
        record = chat("Look it up", "")
        record["messages"][1]["tool_calls"] = [{"function": {"name": "f", "arguments": arguments}}]
        return record | {"tools": [{"function": {"name": "f"}}]}

    weighted = chat("One", "wrong", "Two", "right")
    weighted["messages"][1]["weight"] = 0
    records = [weighted, calling(rows=[[1, 2], [], [3]], exact=False), *CHATS]
    records += [calling(sizes=[2.0, None, 1e-7]), {"conversations": weighted["messages"]}]
    records += [{"instruction": "a", "output": "b", "history": [["c", "d"], ["e", "f"]]}]
    table = pyarrow.Table.from_struct_array(pyarrow.array([r | {"system": None} for r in records]))
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=5)
    flags = ["--chat", "--input", tmp_path / "a.parquet", "--output-prefix", tmp_path / "out"]
    run("preprocess", flags, chatml, env=WITH_JINJA)
    expected = preprocess_chats(tmp_path / "lines", records, chatml)
    assert read_chats(tmp_path / "out_messages_document") == read_chats(expected)


def test_a_template_may_be_saved_on_windows_or_in_a_config(tmp_path, chatml):
    (tmp_path / "a.j2").write_bytes((CHATML + "\n\n \n").replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "a.json").write_text(json.dumps({"chat_template": CHATML}))
    expected = read_chats(preprocess_chats(tmp_path / "usual", CHATS, chatml))
    for name in "a.j2", "a.json":
        given = ["--chat-template", tmp_path / name]
        assert read_chats(preprocess_chats(tmp_path / "out", CHATS, chatml, given)) == expected


def random_chats(count, seed=0):
    """Every tenth is too long for a sample."""
    rng, words = random.Random(seed), " ".join(fortunes("pets")).split()
    return [
        chat(
            *(
                " ".join(rng.choices(words, k=rng.randint(1, 2) if number % 10 else 30))
                for _ in range(rng.choice([2, 2, 4]))
            )
        )
        for number in range(count)
    ]


def test_the_output_does_not_depend_on_the_workers(tmp_path, chatml):
    records = [record | {"unused": "x" * 5000} for record in random_chats(200)]  # Several batches.
    one = preprocess_chats(tmp_path / "one", records, chatml, "--workers", 1)
    three = preprocess_chats(tmp_path / "three", records, chatml, "--workers", 3)
    assert files_of(one) == files_of(three)


def test_each_file_gets_its_own_mask_and_a_lost_one_is_made_again(tmp_path, chatml):
    for name in "ab":
        write_json_lines(tmp_path / f"{name}.jsonl", CHATS)
    flags = ["--chat", "--per-file", "--input", "?.jsonl", "--output-prefix", "out", *chatml]
    first = run("preprocess", flags, cwd=tmp_path, env=WITH_JINJA).stdout
    assert f"2 files, {2 * len(CHATS)} conversations" in first
    (tmp_path / "out_a_messages_document.loss_mask.bin").unlink()
    second = run("preprocess", flags, cwd=tmp_path, env=WITH_JINJA).stdout
    assert "1 preprocessed + 1 already finished" in second
    assert second.splitlines()[1:] == first.splitlines()[1:]
    assert len(files_of(tmp_path / "out_a_messages_document")) == 6


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (chat("Anyone?"), "no assistant turn"),
        ({"messages": []}, "no assistant turn"),
        ({"conversations": [{"from": "narrator", "value": "a"}]}, "unknown role 'narrator'"),
        ({"messages": chat("a", "b")["messages"][1:]}, "raised an error: The speakers must take"),
        (chat("a", [{"type": "image"}]), "message 2 is not text"),
        (chat("a", "\ud800"), "surrogate"),
        (TOOL_CHATS[0], "tool calls"),
        ({"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]}, "0.5, not 0 or 1"),
        ({"instruction": "a", "input": float("nan"), "output": "b"}, '"input" is not text'),
        ({"text": "a"}, "among [text]"),
        ([1], "not a JSON object"),
    ],
)
def test_a_bad_conversation_is_named_and_nothing_is_written(tmp_path, vocabularies, record, reason):
    source = write_json_lines(tmp_path / "chats.jsonl", [CHATS[0], record, CHATS[1]])
    flags = ["--chat", "--input", source, "--output-prefix", tmp_path / "out"]
    flags += vocabularies["bytes"][1] + template_flag(tmp_path, TEMPLATES["gemma"])
    refused("preprocess", flags, naming=["chats.jsonl, line 2", reason], env=WITH_JINJA)
    assert not list(tmp_path.glob("out*"))
    if reason == "no assistant turn":
        done = run("preprocess", flags, "--skip-bad-lines", env=WITH_JINJA)
        assert "2 conversations" in done.stdout and reason in done.stderr


def test_what_else_can_go_wrong_is_named(tmp_path, vocabularies):
    write_json_lines(tmp_path / "a.jsonl", CHATS)
    (tmp_path / "cut.json").write_text(json.dumps(CHATS)[:-1])
    (tmp_path / "jinja2.py").write_text("__version__ = '3.1.2'; ext = nodes = sandbox = None")
    flags = ["--chat", "--output-prefix", "out", *vocabularies["bytes"][1], "--input"]

    def check(source, template, naming, **variables):
        given = template_flag(tmp_path, template) if template else []
        environment = WITH_JINJA | variables
        refused("preprocess", flags, source, given, naming=naming, cwd=tmp_path, env=environment)
        assert not list(tmp_path.glob("out*"))

    check("a.jsonl", None, ["no chat template", "--chat-template"])
    check("a.jsonl", "a\n{% if %}", "not valid Jinja at line 2")
    check("a.jsonl", "{{ messages.append(1) }}", ["raised an error", "unsafe"])
    check("a.jsonl", "{{ messages[0].content }}", "renders no assistant turn")
    check("a.jsonl", "{{ messages | length }}", "message 2 cannot be found")
    check("cut.json", CHATML, ["cut.json", "not a whole JSON array"])
    check("a.jsonl", CHATML, ["need Python", "jinja2"], MEGALITH_PYTHON=str(tmp_path / "absent"))
    check("a.jsonl", CHATML, ["3.1.2", f"{sys.executable} -m pip"], PYTHONPATH=str(tmp_path))


RECORDS = random_chats(120)


@pytest.fixture(scope="module")
def chats(tmp_path_factory, chatml):
    return preprocess_chats(tmp_path_factory.mktemp("chats") / "chats", RECORDS, chatml)


@pytest.fixture(scope="module")
def masks(vocabularies):
    """By the ids of each conversation that fits a sample, as transformers has them."""
    pairs = [reference(vocabularies["bytes"][0], TEMPLATES["qwen3"], each) for each in RECORDS]
    return {tuple(ids): mask for ids, mask in pairs if len(ids) <= LENGTH}


@pytest.fixture
def tuner(tmp_path, chats):
    trainer = Trainer(tmp_path, chats)
    trainer.defaults += f" --seq-length {LENGTH}"
    return trainer


def base_model(tuner, vocabularies, make=llama):
    """It has no chat template, and stops at </s>."""
    model = make(vocab_size=SIZE, bos_token_id=0, eos_token_id=1)
    vocabularies["bytes"][0].save_pretrained(tuner.folder / "start")
    return model, starting_from(model, tuner.folder)


def conversations_of(sample):
    starts = [place for place, position in enumerate(sample["position_ids"]) if position == 0]
    pieces = [sample["input_ids"][start:end] for start, end in pairwise([*starts, LENGTH])]
    return [tuple(piece) for piece in pieces if len(piece) > 1]  # The rest is padding.


def mean_loss(model, conversations, masks):
    """Each conversation passes through the model alone."""
    losses = []
    for ids in conversations:
        tokens, kept = torch.tensor(ids), torch.tensor(masks[ids]).bool()[1:]
        logits = model(tokens[None]).logits[0, :-1]
        losses.append(-logits.log_softmax(-1).gather(1, tokens[1:, None])[kept, 0])
    return torch.cat(losses).mean()


def test_an_epoch_has_each_conversation_that_fits_once_and_whole(tuner, masks, vocabularies):
    tokenizer, flags = vocabularies["bytes"]
    done = run("samples", tuner.arguments(flags, "--text --count", len(RECORDS)))
    assert f"{len(RECORDS) - len(masks)} of the {len(RECORDS)} conversations" in done.stderr
    samples = [json.loads(line) for line in done.stdout.splitlines()]
    found = [ids for sample in samples for ids in conversations_of(sample)]
    assert sorted(found[: len(masks)]) == sorted(masks)
    assert len(found) > len(samples)
    for sample in samples:
        labels = []
        for ids in conversations_of(sample):
            pairs = zip(ids[1:], masks[ids][1:], strict=True)
            labels += [*(token if kept else NO_TARGET for token, kept in pairs), NO_TARGET]
        assert sample["labels"] == labels + [NO_TARGET] * (LENGTH - len(labels))
        assert "".join(sample["targets"]) == tokenizer.decode([i for i in labels if i != NO_TARGET])
    assert tuner.samples(flags, "--text --start 100 --count 5") == samples[100:105]


@pytest.mark.parametrize("make", [llama, gpt2])
def test_packed_tuning_follows_pytorch_on_unpacked_conversations(tuner, vocabularies, masks, make):
    model, start = base_model(tuner, vocabularies, make)
    with torch.no_grad():
        loss = mean_loss(model, masks, masks).item()
    scored = evaluate(tuner.folder / "start", tuner.corpus, "--seq-length", LENGTH)
    assert scored["loss"] == pytest.approx(loss, rel=1e-5)
    assert scored["tokens"] == sum(map(sum, masks.values()))

    recipe = Recipe(length=LENGTH, batch=4, updates=6)
    log = tuner.train(recipe.flags, start)
    samples = tuner.samples(recipe.flags, start, "--count", recipe.updates * recipe.batch)

    def losses_of(model, batch):
        conversations = [ids for sample in batch for ids in conversations_of(sample)]
        return {"lm_loss": mean_loss(model, conversations, masks)}

    expected = recipe.follow(model, samples, losses_of)
    assert log.curve == pytest.approx(expected["lm_loss"] + expected["grad_norm"], rel=TOLERANCE)


TINY = f"""--num-layers 2 --hidden-size 16 --num-attention-heads 2 --vocab-size {SIZE}
    --max-position-embeddings {LENGTH} --micro-batch-size 1 --global-batch-size 4 --train-iters 4"""


def test_a_blend_with_text_resumes_and_is_the_same_on_other_layouts(tuner, vocabularies, tmp_path):
    flags = vocabularies["bytes"][1]
    text = preprocess_texts(tmp_path / "pets", fortunes("pets"), [*flags, "--append-eod"])
    job = [TINY, DROPOUT, SGD, flags, "--split 4,1 --eval-iters 1 --eval-interval 2"]
    job += ["--data-path 3", tuner.corpus, 1, text]
    samples = tuner.samples(job, "--count 8")
    assert sum(NO_TARGET in sample["labels"] for sample in samples) == 6
    whole = tuner.train(job)
    first = tuner.train(job, "--exit-interval 2", resuming(tmp_path / "run"))
    assert results(first, tuner.train(job, resuming(tmp_path / "run"))) == results(whole)
    assert_matches_one_process(tuner, Layout(context=2, pipeline=2), job)


def test_ranks_and_whole_steps_without_targets(tuner, tmp_path):
    """Another program may write the mask, which then has no stamp."""
    prefix = write_tokens(tmp_path / "own", [[number] * LENGTH for number in range(1, 9)])
    mask = [[0] * (LENGTH - 2) + [number == 1] * 2 for number in range(1, 9)]
    write_tokens(tmp_path / "own.loss_mask.bin", mask)
    log = assert_matches_one_process(tuner, Layout(data=2), TINY, SGD, "--data-path", prefix)
    assert sorted(norm > 0 for norm in log.column("grad_norm")) == [False, False, True, True]
    assert "chat template of these tokens is not known" in log.stderr


def test_steps_that_a_curriculum_leaves_without_targets_cause_no_rollback(tuner, tmp_path):
    curriculum = """--curriculum-schedule fixed_discrete --curriculum-seq-lengths 2,1000
        --curriculum-last-iters 3 --train-iters 4"""
    spikes = "--spike-loss-factor 2 --spike-window 2 --spike-skip-iters 1 --spike-max-rollbacks 0"
    log = tuner.train(TINY, curriculum, spikes, saving(tmp_path / "run"))
    assert [loss > 0 for loss in log.column("lm_loss")] == [False, False, False, True]


def test_the_template_and_its_end_token_reach_the_export(tuner, vocabularies, tmp_path):
    _, start = base_model(tuner, vocabularies)
    tuner.train(start, "--train-iters 1", saving(tmp_path / "run"))
    folder = export(tmp_path / "run", tmp_path / "out")
    run("average", "--load", start[-1], folder, "--output", tmp_path / "mean")
    for each in folder, export(tmp_path / "mean", tmp_path / "with the base"):
        assert transformers.AutoTokenizer.from_pretrained(each).chat_template == CHATML
        assert load_strict(each).generation_config.eos_token_id == [1, SPECIAL.index("<|im_end|>")]


def test_a_sentencepiece_model_is_exported_so_that_its_template_gives_our_ids(tmp_path):
    options = LLAMA_OPTIONS | {
        "vocab_size": SIZE,
        "model_prefix": tmp_path / "sp",
        "minloglevel": 2,
    }
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(fortunes("pets")), **options)
    flags = model_flags("Llama2Tokenizer", tmp_path / "sp.model")
    template = template_flag(tmp_path, without_generation_blocks(TEMPLATES["mistral"]))
    prefix = preprocess_chats(tmp_path / "chats", CHATS, flags, template)
    job = [TINY, flags, "--train-iters 1 --seq-length", LENGTH, saving(tmp_path / "run")]
    Trainer(tmp_path, prefix).train(job)
    folder = export(tmp_path / "run", tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = [tokenizer.apply_chat_template(each["messages"])["input_ids"] for each in CHATS]
    assert [ids for ids, _ in read_chats(prefix)] == expected


def test_flags_for_plain_text_are_reported_unless_a_blend_has_some(tuner, vocabularies, tmp_path):
    resets = "--reset-position-ids --reset-attention-mask"
    flags = f"--document-packing concatenate --eod-mask-loss {resets}"
    job = [vocabularies["bytes"][1], "--count 1", flags]
    assert f"kept apart: --document-packing --eod-mask-loss {resets}" in (
        run("samples", tuner.arguments(job)).stderr
    )
    text = write_tokens(tmp_path / "text", [[5] * 200])
    blend = tuner.arguments(job, "--data-path", tuner.corpus, text)
    assert "on conversations" not in run("samples", blend).stderr
    base_model(tuner, vocabularies)
    scoring = ["--load", tuner.folder / "start", "--data-path", f"{tuner.corpus}.bin"]
    assert f"kept apart: {resets}" in run("eval", scoring, resets.split()).stderr


def test_renamed_conversations_are_planned_with_document_masks(tuner, tmp_path):
    for path in tuner.corpus.parent.glob(f"{tuner.corpus.name}.*"):
        shutil.copy(path, tmp_path / path.name.replace(tuner.corpus.name, "renamed"))
    job = tuner.arguments(TINY, "--data-path", tmp_path / "renamed.bin")
    report = plan(job, "--gpu max1550 --bf16 --attention-dropout 0 --hidden-size 128")
    assert "one fixed length" in report["attention_fallback"]


def test_conversations_without_their_own_mask_are_refused(tuner, tmp_path):
    prefix = tmp_path / tuner.corpus.name
    mask_tokens, mask_index, stamp = (
        Path(f"{prefix}.{ending}") for ending in ("loss_mask.bin", "loss_mask.idx", "stamp.json")
    )

    def check(damage, naming, *flags):
        shutil.copytree(tuner.corpus.parent, tmp_path, dirs_exist_ok=True)
        damage()
        tuner.refused(TINY, "--data-path", prefix, flags, naming=naming)

    def first_becomes_1(path):
        path.write_bytes(struct.pack("<H", 1) + path.read_bytes()[2:])

    check(mask_index.unlink, "is missing")
    check(lambda: first_becomes_1(mask_tokens), "written for other tokens")
    check(lambda: first_becomes_1(Path(f"{prefix}.bin")), "written for other tokens")
    check(lambda: write_tokens(mask_tokens, [[1, 1]]), "another length")
    check(lambda: None, "is a loss mask", "--data-path", mask_tokens)
    check(lambda: None, "--data-order stream", "--data-order megatron")
    check(lambda: None, ["no conversation that fits --seq-length 8"], "--seq-length 8")
    assert "needs no repair" in run("preprocess", "--repair", prefix).stdout
    for path in mask_tokens, mask_index, stamp:
        path.unlink()
    tuner.refused(TINY, "--data-path", prefix, naming=["has no loss mask", "all six"])
    assert "has no loss mask" in run("inspect", prefix).stdout
