// Text from a model: GPT continues a prompt, T5 and BART answer it, and BERT fills its masks.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "infer/saved_model.h"

namespace megalith {

struct SamplingSettings {
  double temperature = 1;  ///< 0 takes the likeliest token, and of equals the first.
  int64_t top_k = 0;       ///< Keeps so many tokens, and any that tie with the last; 0 keeps all.
  double top_p = 1;        ///< Keeps the fewest tokens that have this much probability together.
  int64_t seed = 1234;
};

/// Chooses the next token from logits: temperature first, then top-k, then top-p, as transformers
/// does. A draw is a pure function of the seed, its number and the logits.
///
/// Fails if a logit is not finite.
int32_t sample(std::span<const float> logits, const SamplingSettings& settings, int64_t draw);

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

/// One segment of one sample.
PackedTokens pack(std::span<const int32_t> ids);

/// One growing sequence of tokens, whose keys and values are kept so that each is computed once.
class Sequence {
 public:
  /// It holds up to `capacity` tokens, beside the `source` that an encoder reads. The device and
  /// the model must outlive it.
  Sequence(Device& device, Engine& model, int64_t capacity, std::span<const int32_t> source = {});

  /// Appends tokens, and gives the logits that follow the last of them, without padding.
  std::vector<float> extend(std::span<const int32_t> tokens);

 private:
  Device& device_;
  Engine& model_;
  std::shared_ptr<KvCache> cache_;
  PackedTokens source_;
};

}  // namespace megalith
