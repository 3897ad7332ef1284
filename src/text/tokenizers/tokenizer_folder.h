// Finds the tokenizer among the files of a Hugging Face model. Refusals leave it to the caller to
// say where they lie.
#pragma once

#include <memory>

#include "text/tokenizers/tokenizer.h"

namespace megalith {

/// Null if the folder has none.
std::unique_ptr<Tokenizer> load_tokenizer_folder(const Path& folder);

/// From a tokenizer.json, a folder, or a model's name in the local cache.
std::unique_ptr<Tokenizer> load_named_tokenizer(const Path& name);

}  // namespace megalith
