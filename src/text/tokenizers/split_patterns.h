// The patterns with which pre-tokenizers split text into words. The common ones have hand-written
// fast paths, which are several times faster than a regex search.
#pragma once

#include <string_view>

#include "text/tokenizers/pattern.h"
#include "text/tokenizers/word_splitters.h"

namespace megalith {

/// One character of BERT's punctuation, which includes all of ASCII's symbols.
Pattern punctuation_character();

/// Such a character, or a run of anything else but white space.
Pattern bert_word();

Pattern single_digit();
Pattern digit_run();
Pattern space_run();

/// A run of word characters, or of anything else but white space.
Pattern word_or_symbols();

/// One U+2581, or a run of them, and the text up to the next.
Pattern metaspace_word();
Pattern metaspace_run_word();

/// The expression with which GPT-2 splits text into words.
Pattern gpt2_words();

/// Compiles any expression, with a fast path for those of GPT-2, Llama 3 and Qwen.
Pattern words_matching(std::string_view expression);

}  // namespace megalith
