// The Hugging Face types of this folder's decoder.
#pragma once

#include "models/hugging_face.h"

namespace megalith::gpt {

HuggingFaceType gpt2_type();
HuggingFaceType bloom_type();
HuggingFaceType llama_type();
HuggingFaceType mistral_type();
HuggingFaceType ministral_type();
HuggingFaceType mixtral_type();
HuggingFaceType qwen2_type();
HuggingFaceType qwen3_type();
HuggingFaceType qwen3_next_type();
HuggingFaceType phi3_type();
HuggingFaceType smollm3_type();
HuggingFaceType olmo2_type();
HuggingFaceType olmo3_type();
HuggingFaceType gemma2_type();
HuggingFaceType gemma3_type();
HuggingFaceType deepseek_v3_type();
HuggingFaceType qwen2_moe_type();
HuggingFaceType qwen3_moe_type();
HuggingFaceType gpt_oss_type();

}  // namespace megalith::gpt
