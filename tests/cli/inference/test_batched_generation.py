"""generate --prompts and --chat, against transformers on one prompt at a time."""

import json

import pytest

from support import bert_t5_bart, random_models, ranks
from support.inference import (
    IDS,
    NUMBERS,
    edit_json,
    generate,
    greedy,
    numbers,
    saved,
)
from support.json_lines import write_json_lines
from support.program import refused, run
from support.small_tokenizers import BOS, EOS, SIZE, TURN_END, save_tokenizer
from support.training import EOD

TENSOR = ["--tensor-model-parallel-size", 2]
LENGTHS = [(9, 12), (1, 3), (30, 12), (2, 0), (5, 1), (17, 7), (3, 12)]  # Of prompts and texts.
TEMPLATE = """{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}\
<|end|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"""


def llama_like(kind, **changes):
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 24}
    return lambda: random_models.llama_like(kind, **sizes | changes)


LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 12}
DECODERS = {
    "gpt2": lambda: random_models.gpt2(tie_word_embeddings=False),
    "alibi": lambda: random_models.bloom(tie_word_embeddings=False),
    "window_and_caps": llama_like(
        "gemma2", sliding_window=5, head_dim=8, tie_word_embeddings=False, pad_token_id=None
    ),
    "longrope": llama_like(
        "phi3", rope_parameters=LONGROPE, original_max_position_embeddings=25, pad_token_id=None
    ),
    "delta_net_and_experts": llama_like(
        "qwen3_next",
        **EXPERTS,
        head_dim=8,
        layer_types=["linear_attention", "full_attention"],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=7,
        linear_value_head_dim=5,
        num_experts=3,
        shared_expert_intermediate_size=17,
    ),
}


def printed_lines(done):
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


@pytest.mark.parametrize("name", DECODERS)
def test_each_prompt_gets_the_text_of_transformers(tmp_path, name):
    model = DECODERS[name]()
    prompts = [IDS[3 * i : 3 * i + length].tolist() for i, (length, _) in enumerate(LENGTHS)]
    texts = [
        greedy(model, ids, count)[length:]
        for ids, (length, count) in zip(prompts, LENGTHS, strict=True)
    ]
    end = texts[0][5]
    edit_json(saved(model, tmp_path) / "generation_config.json", eos_token_id=end)
    lines, expected = [], []
    for prompt, ids in zip(prompts, texts, strict=True):
        lines.append({"id": len(lines), "prompt": numbers(prompt), "max_new_tokens": len(ids)})
        kept = ids[: ids.index(end)] if end in ids else ids
        result = {"text": "".join(f" {token}" for token in kept), "tokens": len(kept)}
        expected.append(lines[-1] | result | {"finish_reason": "stop" if end in ids else "length"})

    request = ["generate", "--load", tmp_path, *NUMBERS, "--temperature", 0, "--prompts"]
    request.append(write_json_lines(tmp_path / "prompts.jsonl", lines))
    assert printed_lines(run(request, "--micro-batch-size", 3)) == expected
    assert printed_lines(ranks.run(2, request, TENSOR)) == expected


@pytest.mark.parametrize(
    "make", [bert_t5_bart.t5_with_a_head, bert_t5_bart.bart, bert_t5_bart.bert]
)
def test_encoders_give_each_prompt_the_text_that_it_gets_alone(tmp_path, make):
    folder = saved(make(), tmp_path)
    flags = [*bert_t5_bart.TOKENIZER, "--temperature", 0.2]
    prompts = ["the [MASK] of a [MASK] and the", "[MASK]", "of [MASK] the", "a a a a a a [MASK] a"]
    alone = [generate(folder, prompt, 6, flags).split("\n")[-1] for prompt in prompts]
    assert len(set(alone)) > 1
    file = write_json_lines(tmp_path / "prompts.jsonl", [{"prompt": text} for text in prompts])
    request = ["generate", "--load", folder, *flags, "--prompts", file, "--max-new-tokens", 6]
    for done in run(request, "--micro-batch-size", 3), ranks.run(2, request, TENSOR):
        assert [line["text"] for line in printed_lines(done)] == alone


def test_max_new_tokens_is_reported_as_having_no_effect_on_bert(tmp_path):
    file = write_json_lines(tmp_path / "prompts.jsonl", [{"prompt": "[MASK]", "max_new_tokens": 3}])
    request = ["generate", "--load", saved(bert_t5_bart.bert(), tmp_path), "--prompts", file]
    notes = run(request, bert_t5_bart.TOKENIZER, "--max-new-tokens", 3).stderr
    assert "with BERT: --max-new-tokens" in notes and "printed again: max_new_tokens" in notes


def test_a_sample_depends_only_on_its_prompt_and_seed(tmp_path):
    folder = saved(random_models.llama(), tmp_path)
    flags = [*NUMBERS, "--temperature", 1.5, "--top-p", 0.9, "--repetition-penalty", 1.5]
    lines = [{"prompt": "1 2", "seed": 5}, {"prompt": "3"}, {"prompt": "1 2"}, {"prompt": "3"}]
    text = "\ufeff" + "".join(json.dumps(line) + "\r\n\r\n" for line in lines)
    request = ["generate", "--load", folder, *flags, "--max-new-tokens", 9, "--prompts", "-"]
    texts = [line["prompt"] + line["text"] for line in printed_lines(run(request, input=text))]
    seeds = [["--seed", line.get("seed", 1234)] for line in lines]
    assert texts == [
        generate(folder, line["prompt"], 9, flags, seed)
        for line, seed in zip(lines, seeds, strict=True)
    ]
    assert texts[0] != texts[2]


def test_bad_prompts_are_named_before_any_output(tmp_path):
    request = ["generate", "--load", saved(random_models.gpt2(), tmp_path), *NUMBERS]
    file = tmp_path / "prompts.jsonl"
    for line, cause in [
        ({"text": "1"}, '"prompt"'),
        ({"prompt": 1}, "string"),
        ({"messages": []}, "--chat"),
        ({"prompt": "1", "max_new_tokens": -1}, "max_new_tokens"),
        ({"prompt": "1", "max_new_tokens": 129}, "1 fewer"),
    ]:
        write_json_lines(file, [{"prompt": "1"}, line])
        done = run(request, "--prompts", file, status=2)
        assert not done.stdout
        assert "prompts.jsonl, line 2" in done.stderr and cause in done.stderr
    refused(request, "--prompts", file, "--prompt", "1", naming=["--prompts", "not both"])
    refused(request, "--eos-token-id", EOD + 1, naming="--eos-token-id")
    refused(request, TENSOR, naming=TENSOR[0])
    ranks.refused(4, request, TENSOR, naming=[TENSOR[0], "4"])
    assert ranks.run(2, request).stdout == run(request).stdout
    write_json_lines(file, [{"prompt": "1", "seed": 1, "temperature": 0, "max_tokens": 1}])
    assert "printed again: max_tokens, temperature\n" in run(request, "--prompts", file).stderr


class ChatModel:
    def __init__(self, folder, **defaults):
        ids = {"vocab_size": SIZE, "bos_token_id": BOS, "eos_token_id": EOS}
        self.model = llama_like("llama", **ids)()
        self.model.lm_head.weight.data[TURN_END] *= 3
        self.model.generation_config.update(**defaults)
        self.tokenizer = save_tokenizer(folder, "<s> $A", chat_template=TEMPLATE)
        self.request = ["generate", "--chat", "--load", saved(self.model, folder)]

    def reply(self, messages, **options):
        inputs = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        ids = self.model.generate(**inputs, eos_token_id=[EOS, TURN_END], **options)[0].tolist()
        added = ids[inputs["input_ids"].shape[1] :]
        return self.tokenizer.decode(added[:-1] if added[-1] in (EOS, TURN_END) else added)


def user(text):
    return {"role": "user", "content": text}


def test_chats_equal_those_of_transformers(tmp_path):
    chat = ChatModel(tmp_path, repetition_penalty=1.8, max_new_tokens=20)
    first = chat.reply([user("Who is there?")])
    assert run(chat.request, "--prompt", "Who is there?").stdout == first + "\n"

    messages, replies = [{"role": "system", "content": "Be brief."}], ""
    for turn in ["Hello", "Et le café ?", "Bye"]:
        messages.append(user(turn))
        messages.append({"role": "assistant", "content": chat.reply(messages)})
        replies += messages[-1]["content"] + "\n"
    turns = "\ufeffHello\r\n\nEt le café ?\nBye"
    done = run(chat.request, "--system-prompt", "Be brief.", input=turns)
    assert done.stdout == replies.replace("\r\n", "\n").replace("\r", "\n")

    lines = [{"prompt": "Who is there?"}, {"messages": messages[:-1]}]
    lines += [{"prompt": word} for word in ["one", "two", "three", "four", "five", "six"]]
    file = write_json_lines(tmp_path / "prompts.jsonl", lines, ensure_ascii=False)
    results = printed_lines(ranks.run(2, chat.request, "--prompts", file, TENSOR))
    expected = [chat.reply(line.get("messages") or [user(line["prompt"])]) for line in lines]
    assert [line["text"] for line in results] == expected
    assert {line["finish_reason"] for line in results} == {"stop", "length"}


def test_flags_override_the_models_sampling_defaults(tmp_path):
    chat = ChatModel(tmp_path, do_sample=True, temperature=1.7, top_p=0.8, min_p=0.1)
    request = [*chat.request, "--prompt", "Hello", "--max-new-tokens", 12]
    own = run(request)
    assert "min_p" in own.stderr
    assert run(request, "--temperature", 0).stdout == (
        chat.reply([user("Hello")], do_sample=False, max_new_tokens=12) + "\n"
    )
    edit_json(tmp_path / "generation_config.json", do_sample=False, temperature=1, top_p=1)
    assert run(request).stdout != own.stdout
    assert run(request, "--temperature", 1.7, "--top-p", 0.8, "--top-k", 50).stdout == own.stdout
    edit_json(tmp_path / "generation_config.json", top_p=7)
    refused(request, naming=["top_p", "generation_config.json"])


def test_a_chat_needs_a_template_and_a_decoder(tmp_path):
    folder = saved(random_models.llama(vocab_size=SIZE), tmp_path / "base")
    save_tokenizer(folder)
    request = ["generate", "--chat", "--prompt", "Hi", "--max-new-tokens", 2, "--load"]
    refused(request, folder, naming="--chat-template")
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    run(request, folder, "--chat-template", tmp_path / "chat.jinja")
    t5 = saved(bert_t5_bart.t5(), tmp_path / "t5")
    refused(request, t5, bert_t5_bart.TOKENIZER, naming=["--chat", "T5"])
