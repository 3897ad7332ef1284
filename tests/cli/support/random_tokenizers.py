"""Draws tokenizer.json files, with regular expressions of their own, and texts in many scripts.

Every character here is old enough for all the versions of Unicode that the libraries have."""

import json

from tokenizers import Regex, Tokenizer, pre_tokenizers
from tokenizers.normalizers import Replace

LETTERS = "a b e s t A S é É ß ſ İ ǅ Σ ς α я Я ա א م ك क ष ก 山 水 々 の カ ｶ 한 \u1100 \u1161 𝔘 ﬁ"
NUMBERS = "1 2 7 123 2024 ٣ ५ ７ ½ Ⅷ"
MARKS = "\u0301 \u0323 \u0308 \u094d \u093f \u0e31 \u3099 \u20dd \u200d \ufe0f"
SIGNS = ". , ! ... - _ ' 's 'LL $ + ^ \\ [ ( 。 、 « — ¨ ™ ㈱ ▁ Ġ 🙂 \x00 \x1b \x7f \u00ad \ufffd"
SPACES = [" "] * 8 + ["  ", "   ", "\n", "\n\n", "\r\n", "\t", "\v", "\x85", "\xa0", "\u3000"]
ADDED = ["<s>", "</s>", "<s>a", "Ab", " b", "\n", "山", "<0x0A>"]
BITS = [*" ".join([LETTERS, NUMBERS, MARKS, SIGNS]).split(" "), *SPACES, *ADDED, "the", "ab"]
ASCII_BITS = [bit for bit in BITS if bit.isascii()]

CLASS_WORDS = r"""
\p{L} \p{N} \p{M} \p{P} \p{S} \p{Lu} \p{Ll} \P{L} \p{^N} \p{Han} \p{Hiragana}
\p{Katakana} \p{Hangul} \p{Latin} \p{Greek} \p{Cyrillic} \p{Arabic} \p{Devanagari} \p{Thai} \s \S \w
\W \d \D \h \X . \n [a-z] [^\s\p{L}] [\r\n] [[:alpha:]] [[:space:]] [\p{L}&&[^\p{Han}]] [一-龥]
[^[a-e][0-9]] \x{3002} \u0301 a s ß ▁ ' \. \x20"""
CLASSES = CLASS_WORDS.split()
ANCHORS = ["^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B", r"\G"]
REPEATS = [""] * 8 + ["+"] * 3 + ["*", "?", "+?", "*?", "++", "*+", "?+"]
REPEATS += ["{2}", "{1,3}", "{,2}", "{2,}", "{1,3}+", "{1,2}?"]

GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace("{1,3}", "")
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def draw_text(chance):
    bits = chance.choice([BITS, BITS, ASCII_BITS, chance.sample(BITS, 5)])
    return "".join(chance.choices(bits, k=chance.randint(1, 16)))


def draw_expression(chance, depth=2):
    def item():
        kind = chance.random()
        if kind < 0.08:
            return chance.choice(ANCHORS)
        if kind < 0.16:
            return f"(?{chance.choice(['=', '!', '<=', '<!'])}{chance.choice(CLASSES)})"
        if kind < 0.3 and depth > 0:
            opening = chance.choice(["", "?:", "?i:", "?m:", "?>"])
            repeat = chance.choice(["", "", "?", "+"])
            return f"({opening}{draw_expression(chance, depth - 1)}){repeat}"
        return chance.choice(CLASSES) + chance.choice(REPEATS)

    def branch():
        return "".join(item() for _ in range(chance.choice([1, 1, 2, 3])))

    return "|".join(branch() for _ in range(chance.randint(1, 3)))


def draw_pattern(chance):
    kind = chance.random()
    if kind < 0.2:
        return {"String": chance.choice([" ", " ", ".", "ab", "▁", "[", ""])}
    if kind < 0.45:
        return {"Regex": chance.choice([GPT2_WORDS, LLAMA3_WORDS, QWEN_WORDS, r"(?<!\n)^"])}
    return {"Regex": draw_expression(chance)}


def switches(chance, *names):
    return {name: chance.random() < 0.5 for name in names}


def draw_replace(chance):
    content = chance.choice(["", " ", "▁", "a ", "山"])
    return {"type": "Replace", "pattern": draw_pattern(chance), "content": content}


def draw_metaspace(chance):
    scheme = chance.choice(["always", "first", "first", "never"])
    part = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
    return part | switches(chance, "split")


def draw_byte_level(chance):
    return {"type": "ByteLevel"} | switches(chance, "add_prefix_space", "trim_offsets", "use_regex")


def draw_normalizer(chance):
    plain = ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"]
    bert = switches(chance, "clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    return chance.choice(
        [
            *({"type": name} for name in plain),
            *[draw_replace(chance)] * 4,
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Strip"} | switches(chance, "strip_left", "strip_right"),
            {"type": "BertNormalizer"} | bert,
        ]
    )


def draw_pre_tokenizer(chance):
    behavior = {"behavior": chance.choice(["Isolated", *BEHAVIORS])}
    split = {"type": "Split", "pattern": draw_pattern(chance), "invert": chance.random() < 0.25}
    return chance.choice(
        [
            *[split | behavior] * 8,
            *[draw_metaspace(chance)] * 3,
            *({"type": name} for name in ["Whitespace", "WhitespaceSplit", "BertPreTokenizer"]),
            {"type": "Punctuation"} | behavior,
            {"type": "Digits"} | switches(chance, "individual_digits"),
            {"type": "CharDelimiterSplit", "delimiter": chance.choice(" .山")},
        ]
    )


def draw_decoder(chance):
    strip = {"type": "Strip", "content": chance.choice(" ▁"), "start": chance.randrange(3)}
    return chance.choice(
        [
            *[draw_replace(chance)] * 2,
            draw_metaspace(chance),
            strip | {"stop": 0},
            {"type": "Fuse"},
            {"type": "WordPiece", "prefix": "##"} | switches(chance, "cleanup"),
        ]
    )


def draw_model(chance, words, is_byte_level):
    """Its tokens are cut from the words and across their ends, so that a wrong cut shows."""
    text = "".join(words) + "ab"
    characters = sorted(set(text))
    if is_byte_level:
        characters = sorted(pre_tokenizers.ByteLevel.alphabet())
    known = [one for one in characters if chance.random() < 0.97]
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256) if chance.random() < 0.97]
    pairs = [(text[at], text[at + 1]) for at in range(len(text) - 1)]
    pairs += [(text[at : at + 2], text[at + 2]) for at in range(0, len(text) - 2, 3)]
    tokens, merges = dict.fromkeys(["<unk>", *known, *fallbacks]), []
    for left, right in dict.fromkeys(pairs):
        if left in tokens and right in tokens:
            tokens[left + right] = None
            merges.append([left, right])
    chance.shuffle(merges)

    kind = "BPE" if is_byte_level else chance.choice(["BPE", "Unigram", "WordPiece"])
    if kind == "Unigram":
        scored = [[token, -chance.randint(1, 40) / 4] for token in tokens]
        return {"type": kind, "vocab": scored, "unk_id": 0} | switches(chance, "byte_fallback")
    if kind == "WordPiece":
        tokens |= dict.fromkeys("##" + token for token in tokens)
        options = {"unk_token": "<unk>", "continuing_subword_prefix": "##"}
        options["max_input_chars_per_word"] = chance.choice([4, 100, 100])
    else:
        options = {"merges": merges, "unk_token": chance.choice(["<unk>", None])}
        options |= switches(chance, "byte_fallback", "fuse_unk", "ignore_merges")
    return {"type": kind, "vocab": {token: id for id, token in enumerate(tokens)}} | options


def sequence(members_key, members):
    return {"type": "Sequence", members_key: members} if members else None


def inserts_at_start(part, texts):
    """Whether a normalizer puts text before the first character, by an empty match."""
    if part["type"] != "Replace":
        return False
    if "String" in part["pattern"]:
        return part["pattern"]["String"] == ""
    probe = Replace(Regex(rf"\A(?>{part['pattern']['Regex']})\A"), "!")
    return any(probe.normalize_str(text) != text for text in texts + BITS)


def draw_tokenizer(chance, texts):
    """The file's contents, and what `tokenizers` makes of them."""
    normalizers = [draw_normalizer(chance) for _ in range(chance.choice([0, 1, 1, 2]))]
    steps = [draw_pre_tokenizer(chance) for _ in range(chance.choice([0, 1, 1, 1, 2, 3]))]
    is_byte_level = chance.random() < 0.3
    if any(inserts_at_start(part, texts) for part in normalizers):
        # The library's other rewritings lose track of such text, and repeat it.
        normalizers = [part for part in normalizers if part["type"] == "Replace"]
        is_byte_level = False
    if is_byte_level:
        steps.append(draw_byte_level(chance))
    decoders = [draw_decoder(chance) for _ in range(chance.randint(1, 3))]
    document = {
        "version": "1.0",
        "normalizer": sequence("normalizers", normalizers),
        "pre_tokenizer": sequence("pretokenizers", steps),
        "decoder": sequence("decoders", decoders),
        "model": {"type": "BPE", "vocab": {}, "merges": []},
    }
    stages = Tokenizer.from_str(json.dumps(document))
    normalize = stages.normalizer.normalize_str if normalizers else str
    words = []
    for normalized in map(normalize, texts):
        split = stages.pre_tokenizer.pre_tokenize_str(normalized) if steps else [(normalized, 0)]
        words += [word for word, _ in split]
    document["model"] = draw_model(chance, words, is_byte_level)

    # Tokens that are normalized to nothing, or to one text, have no defined meaning.
    contents = list({normalize(text): text for text in ADDED if normalize(text)}.values())
    # The library numbers the added tokens itself, and writes the file as users get it.
    document["added_tokens"] = [
        {"id": 0, "content": content, "single_word": False}
        | switches(chance, "lstrip", "rstrip", "normalized", "special")
        for content in chance.sample(contents, min(len(contents), chance.choice([0, 0, 1, 4])))
    ]
    reference = Tokenizer.from_str(json.dumps(document))
    return reference.to_str(), reference
