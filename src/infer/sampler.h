// Chooses the next token from logits: temperature first, then top-k, then top-p, as transformers
// does. A draw is a pure function of the seed, its number and the logits.
#pragma once

#include <cstdint>
#include <span>

namespace megalith {

struct SamplingSettings {
  double temperature = 1;  ///< 0 takes the likeliest token, and of equals the first.
  int64_t top_k = 0;       ///< Keeps so many tokens, and any that tie with the last; 0 keeps all.
  double top_p = 1;        ///< Keeps the fewest tokens that have this much probability together.
  int64_t seed = 1234;
};

/// Fails if a logit is not finite.
int32_t sample(std::span<const float> logits, const SamplingSettings& settings, int64_t draw);

}  // namespace megalith
