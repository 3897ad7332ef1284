// How GPT-2 cuts text into words.
#pragma once

#include "text/pattern.h"

namespace megalith {

/// The pattern, with a shortcut for ASCII: starting PCRE2 costs more than such a word does.
Pattern gpt2_words();

}  // namespace megalith
