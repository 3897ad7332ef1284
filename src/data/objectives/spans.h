// Chooses the spans of words to mask, as Megatron does: words are visited in random order, and each
// starts a span of random length unless that would overlap an earlier span or exceed the budget.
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
  double budget = 0;  ///< The maximum number of masked tokens.
  int64_t max_spans = INT64_MAX;
  int64_t max_tokens_and_spans = INT64_MAX;
};

/// Calls `take` with the positions in `ids` of each chosen span, and returns the number of spans.
/// Spans never overlap, and never include [CLS] or [SEP].
int64_t choose_spans(std::span<const int64_t> ids, const TokenRoles& roles, const SpanRules& rules,
                     NumpyRandom& random,
                     const std::function<void(std::span<const int64_t> positions)>& take);

/// Whether the token is a later piece of a word.
inline bool continues_word(const TokenRoles& roles, int64_t id) {
  return id < std::ssize(roles.continues_word) && roles.continues_word[id];
}

}  // namespace megalith
