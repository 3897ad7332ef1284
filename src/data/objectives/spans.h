// Chooses the runs of words that a sample hides, by Megatron's procedure: the words are visited in
// random order, and each starts a span of random length unless that would touch an earlier span or
// exceed the budget.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "data/numpy_random.h"
#include "data/objectives/objective_settings.h"

namespace megalith {

enum class SpanLength {
  kToken,
  kWord,
  kFewWords,   ///< 1, 2 or 3, in the ratio 6 : 3 : 2.
  kGeometric,  ///< Up to 10 words.
};

struct SpanRules {
  SpanLength length = SpanLength::kWord;
  double budget = 0;  ///< Of hidden tokens.
  int64_t max_spans = INT64_MAX;
  int64_t max_tokens_and_spans = INT64_MAX;
};

/// Calls `take` with the places in `ids` of each span as it is chosen, and returns their number. No
/// place is given twice, and none that holds [CLS] or [SEP].
int64_t choose_spans(std::span<const int64_t> ids, const TokenRoles& roles, const SpanRules& rules,
                     NumpyRandom& random,
                     const std::function<void(std::span<const int64_t> positions)>& take);

/// Whether the token is a later piece of a word.
inline bool continues_word(const TokenRoles& roles, int64_t id) {
  return id < std::ssize(roles.continues_word) && roles.continues_word[id];
}

}  // namespace megalith
