"""A small byte-level tokenizer for Hugging Face folders with random weights."""

import tokenizers
import transformers

from support.tokenization import fortunes

SIZE = 400
BOS, EOS, TURN_END = 0, 1, 2


def save_tokenizer(folder, template="$A", has_bos=True, chat_template=None):
    """`template` says where it puts `<s>` and `</s>`."""
    model = tokenizers.ByteLevelBPETokenizer()
    specials = ["<s>", "</s>", "<|end|>"]
    model.train_from_iterator(fortunes("literature"), SIZE, 2, False, specials)
    model.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", BOS), ("</s>", EOS)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(model.to_str()),
        bos_token="<s>" if has_bos else None,
        eos_token="</s>",
        chat_template=chat_template,
    )
    tokenizer.save_pretrained(folder)
    return tokenizer
