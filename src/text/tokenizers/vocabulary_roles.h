// What the spelling of a vocabulary's tokens says about their roles in BERT's and T5's samples.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "text/tokenizers/token_table.h"

namespace megalith {

/// <extra_id_0> and so on.
std::string sentinel_token(int64_t number);

/// The ids of the sentinels, by their number, up to the first that is missing.
std::vector<int32_t> find_sentinels(const TokenTable& tokens);

/// For a vocabulary that keeps spaces in its tokens: which of them start with a letter, a digit or
/// a part of a character. As in BERT, punctuation and ideographs are words of their own.
std::vector<bool> find_word_continuations(int64_t size,
                                          const std::function<std::string(int32_t)>& bytes_of);

}  // namespace megalith
