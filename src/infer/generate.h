// Text from a model: GPT continues a prompt or replies in a chat, T5 and BART answer a prompt, and
// BERT fills its masks.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "infer/sampler.h"
#include "infer/saved_model.h"

namespace megalith {

inline constexpr int64_t kMaxNewTokens = 1 << 20;

struct ChatSettings {
  Path template_file;  ///< Empty for the tokenizer's template.
  std::string system_prompt;
};

struct GenerationSettings {
  /// At most one is set. A chat with neither reads a user's turn from each line of standard input.
  std::optional<std::string> prompt;
  std::string prompts_file;

  std::optional<ChatSettings> chat;
  std::optional<int64_t> max_new_tokens;
  std::vector<int32_t> end_ids;  ///< If there are any, they replace the model's.
  SamplingSettings sampling;
  int64_t batch_size = 16;
  DType type = DType::kF32;
};

/// For one prompt, gives `write` the prompt and then the continuation as it comes, which ends
/// before any end token. An answer has a line of its own; BERT gives the filled prompt alone, and a
/// chat the reply alone. Each text or JSON line ends with a line break. Except in a
/// conversation, everything that can be refused is refused before the first call.
///
/// All ranks call it, and form one tensor-parallel group.
void generate(World& world, Device& device, const SavedModel& saved, const Tokenizer& tokenizer,
              const GenerationSettings& settings,
              const std::function<void(std::string_view)>& write);

}  // namespace megalith
