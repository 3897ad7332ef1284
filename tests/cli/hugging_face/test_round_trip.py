"""Export keeps an imported model's tokenizer and settings, and AutoTokenizer gives our ids."""

import json

import pytest
import tokenizers
import transformers

from support import bert_t5_bart
from support.bert_t5_bart import BART, BERT, ORIGINAL_BERT, ORIGINAL_T5
from support.inference import edit_json, export, load_strict, saved
from support.program import run
from support.random_models import llama, llama_like
from support.token_files import preprocess_texts
from support.tokenization import FORTUNES, HARD_TEXTS, encode, fortunes, model_flags
from support.training import GPT2, LLAMA, VOCABULARY, Trainer, resuming, saving

TEXTS = HARD_TEXTS[:4] + fortunes("literature")[:5]
TEMPLATES = {"default": "{{ messages[0].content }}\r\n", "tool_use": "{{ tools }} é"}
SAMPLING = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "stop_strings": ["\n\n"]}
DECODERS = {
    "gpt2": GPT2,
    "llama": LLAMA,
    "mistral": f"{LLAMA} --sliding-window 4",
    "qwen2": f"{LLAMA} --add-qkv-bias",
    "qwen3": f"{LLAMA} --qk-layernorm",
    "ministral": f"{LLAMA} --sliding-window 4 --window-attn-skip-freq 2",
    "olmo2": f"{LLAMA} --branch-norms output --qk-layernorm --qk-layernorm-across-heads",
    "gemma2": f"{LLAMA.replace('swiglu', 'geglu')} --branch-norms both --scale-embeddings",
    "bloom": f"{GPT2} --use-alibi-position-embeddings --embed-layernorm",
    "gpt_neox": f"{GPT2} --model-form neox",
}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 8}
IMPORTED = {
    **{kind: {} for kind in ["mixtral", "phi3", "smollm3", "olmo3", "gemma3_text"]},
    "qwen2_moe": SHARED_EXPERT,
    "qwen3_moe": EXPERTS,
    "qwen3_next": SHARED_EXPERT | {"linear_key_head_dim": 2, "linear_value_head_dim": 2},
    "gpt_oss": {"num_local_experts": 4},
    "deepseek_v3": {"num_key_value_heads": 8, "qk_rope_head_dim": 8, "q_lora_rank": 8},
}
OTHERS = {
    "bert": ORIGINAL_BERT,
    "megatron-bert": f"{BERT} --no-bias-gelu-fusion",
    "t5": ORIGINAL_T5,
    "bart": BART,
}


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    """The flags of a tokenizer of our own, a corpus, and the ids of TEXTS."""
    folder = tmp_path_factory.mktemp("pieces")
    model = folder / "pieces.model"
    run("tokenizer", "--input", FORTUNES / "pets", "--vocab-size", 400, "--output", model)
    flags = model_flags("Llama2Tokenizer", model)
    corpus = preprocess_texts(folder / "text", fortunes("pets"), flags)
    return flags, corpus, encode(folder, TEXTS, flags)


def load_both(folder, kind):
    config = transformers.AutoConfig.from_pretrained(folder)
    assert config.model_type == kind
    load_strict(folder, getattr(transformers, config.architectures[0]))
    body, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert len(tokenizer) == body.config.vocab_size
    return tokenizer


@pytest.mark.parametrize("kind", [*DECODERS, *IMPORTED])
def test_an_exported_decoder_tokenizes_to_our_ids(pieces, tmp_path, kind):
    flags, corpus, ids = pieces
    if kind not in DECODERS:
        start = llama_like(kind, vocab_size=400, head_dim=8, pad_token_id=None, **IMPORTED[kind])
        model = ["--init-from", saved(start, tmp_path / "start")]
    else:
        model = DECODERS[kind].replace(f"--vocab-size {VOCABULARY}", "")
    Trainer(tmp_path, corpus).train(model, flags, "--train-iters 1", saving(tmp_path / "run"))
    first = export(tmp_path / "run", tmp_path / "first")
    tokenizer = load_both(first, kind)
    assert tokenizer(TEXTS).input_ids == ids
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == TEXTS
    second = export(first, tmp_path / "second")
    for name in ["tokenizer.model", "tokenizer.json", "tokenizer_config.json"]:
        assert (second / name).read_bytes() == (first / name).read_bytes()


@pytest.mark.parametrize("kind", OTHERS)
def test_an_exported_encoder_tokenizes_to_our_ids(tmp_path, kind):
    bert_t5_bart.sentence_trainer(tmp_path).train(
        OTHERS[kind], "--train-iters 1", saving(tmp_path / "run")
    )
    tokenizer = load_both(export(tmp_path / "run", tmp_path / "out"), kind)
    ids = encode(tmp_path, TEXTS, bert_t5_bart.TOKENIZER)
    assert tokenizer(TEXTS, add_special_tokens=False).input_ids == ids


def test_qwen2_with_our_tokenizer_also_loads_with_trusted_code(pieces, tmp_path, monkeypatch):
    flags, _, ids = pieces
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "py"))
    source = saved(llama_like("qwen2", vocab_size=400), tmp_path / "model")
    folder = export(source, tmp_path / "out", flags)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    assert tokenizer(TEXTS).input_ids == ids


def test_qwens_own_tokenizer_needs_no_code(tmp_path):
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(fortunes("pets"), vocab_size=400, special_tokens=["<|endoftext|>"])
    learnt = json.loads(bpe.to_str())["model"]
    theirs = transformers.Qwen2Tokenizer(learnt["vocab"], list(map(tuple, learnt["merges"])))
    source = saved(theirs, saved(llama_like("qwen2", vocab_size=400), tmp_path / "model"))
    folder = export(source, tmp_path / "out")
    assert not list(folder.glob("*.py"))
    assert load_both(folder, "qwen2")(TEXTS).input_ids == theirs(TEXTS).input_ids


@pytest.mark.parametrize("form", ["files", "in the config", "beside tokenizer flags"])
def test_stop_tokens_sampling_and_templates_survive_resumes(pieces, tmp_path, form):
    flags, corpus, _ = pieces
    source = export(saved(llama(vocab_size=400), tmp_path / "bare"), tmp_path / "model", flags)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.chat_template = TEMPLATES
    saved(tokenizer, source, save_jinja_files=form != "in the config")
    generation = SAMPLING | {"bos_token_id": 1, "eos_token_id": [2, 3], "pad_token_id": 3}
    edit_json(source / "generation_config.json", **generation)
    templates = transformers.AutoTokenizer.from_pretrained(source).chat_template

    trainer, run_folder = Trainer(tmp_path, corpus), tmp_path / "run"
    given = flags if form == "beside tokenizer flags" else []
    job = [given, "--train-iters 2 --exit-interval 1", resuming(run_folder)]
    trainer.train(job, "--init-from", source)
    source.rename(tmp_path / "moved away")
    assert trainer.train(job).column("iteration") == [2]
    trainer.train("--train-iters 1 --finetune --load", run_folder, saving(tmp_path / "tuned"))

    folder = export(tmp_path / "tuned", tmp_path / "out")
    model = load_strict(folder)
    assert {key: getattr(model.generation_config, key) for key in generation} == generation
    assert model.config.pad_token_id is None  # It would stop the gradient of that embedding.
    assert transformers.AutoTokenizer.from_pretrained(folder).chat_template == templates
    assert set(templates) == set(TEMPLATES)


def test_the_sampling_defaults_of_an_old_config_are_kept(tmp_path):
    source = saved(llama(), tmp_path / "model")
    (source / "generation_config.json").unlink()
    edit_json(source / "config.json", num_beams=4, max_length=142)
    generation = load_strict(export(source, tmp_path / "out")).generation_config
    assert (generation.num_beams, generation.max_length) == (4, 142)
