// The folder in which Hugging Face's libraries keep what they have downloaded. It is only read.
#pragma once

#include <optional>
#include <string>

#include "base/files.h"

namespace megalith {

/// Where the environment puts it, by the rules of `huggingface_hub`.
Path hub_cache_folder();

/// The main branch of a model such as "google-t5/t5-small", if it was downloaded.
std::optional<Path> find_in_hub_cache(const std::string& name);

}  // namespace megalith
