// The patterns with which GPT-2 and its successors cut text into words. Each has a hand-written
// shortcut, which is several times faster than a search.
#pragma once

#include <string_view>

#include "text/tokenizers/pattern.h"

namespace megalith {

Pattern gpt2_words();

/// Any expression; those of GPT-2, Llama 3 and Qwen get their shortcuts.
Pattern words_matching(std::string_view expression);

}  // namespace megalith
