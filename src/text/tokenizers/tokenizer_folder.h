// Finds the tokenizer of a Hugging Face model, in a folder or in the hub cache. The caller adds the
// location to error messages.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/files.h"
#include "text/tokenizers/tokenizer.h"

namespace megalith {

/// Null if the folder has none.
std::unique_ptr<Tokenizer> load_tokenizer_folder(const Path& folder);

/// From a tokenizer.json, a folder, or a model's name in the local cache.
std::unique_ptr<Tokenizer> load_named_tokenizer(const Path& name);

/// The Hugging Face cache, located as `huggingface_hub` does. It is only ever read.
Path hub_cache_folder();

/// The main branch of a model such as "google-t5/t5-small", if it was downloaded.
std::optional<Path> find_in_hub_cache(const std::string& name);

}  // namespace megalith
