// Text from a model: GPT continues a prompt, T5 and BART answer it, and BERT fills its masks.
#pragma once

#include <functional>
#include <string>

#include "infer/sampler.h"
#include "infer/saved_model.h"

namespace megalith {

struct GenerationSettings {
  std::string prompt;
  int64_t max_new_tokens = 64;
  SamplingSettings sampling;
  DType type = DType::kF32;
};

/// Gives `write` the prompt and then the continuation as it comes, which ends before any end
/// token. An answer has a line of its own; BERT gives the filled prompt alone. Everything that can
/// be refused is refused before the first call.
void generate(Device& device, const SavedModel& saved, const Tokenizer& tokenizer,
              const GenerationSettings& settings,
              const std::function<void(std::string_view)>& write);

}  // namespace megalith
