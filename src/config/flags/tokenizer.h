// The flags that choose a tokenizer, shared by every command that takes one.
#pragma once

#include "config/options/options.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

/// Adds a section of its own. load_tokenizer() checks how the flags fit together.
void add_tokenizer_flags(Options& options, TokenizerSettings& settings);

}  // namespace megalith
