// Sampling with a repetition penalty, temperature, top-k and top-p.
#pragma once

#include <cstdint>
#include <span>

namespace megalith {

struct SamplingSettings {
  double temperature = 1;  ///< 0 takes the likeliest token, and of equals the first.
  int64_t top_k = 0;       ///< Keeps the k likeliest tokens and their ties; 0 keeps all.
  double top_p = 1;        ///< Keeps the fewest tokens that have this much probability together.
  int64_t seed = 1234;
  double repetition_penalty = 1;
};

/// Divides the positive logit of each token in `earlier` by the penalty, and multiplies a negative
/// one, once however often the token has come.
void penalize_repetition(std::span<float> logits, std::span<const int32_t> earlier, double penalty);

/// Chooses the next token from logits: temperature first, then top-k, then top-p, as transformers
/// does. A draw is a pure function of the seed, its number and the logits.
///
/// Fails if a logit is not finite.
int32_t sample(std::span<const float> logits, const SamplingSettings& settings, int64_t draw);

}  // namespace megalith
