// The Hugging Face types of this folder's decoder.
#pragma once

#include "models/hugging_face.h"

namespace megalith::gpt {

HuggingFaceType gpt2_type();

/// `llama` and its relatives: `mistral` adds a sliding window, `mixtral` experts, `qwen2` biases on
/// queries, keys and values, and `qwen3` QK norm.
std::vector<HuggingFaceType> llama_types();

}  // namespace megalith::gpt
