// Writes a SentencePiece model as a tokenizer.json that gives the library's ids. The conversion
// that transformers makes of a bare tokenizer.model does not: it treats leading spaces differently.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/json.h"
#include "text/tokenizers/sentencepiece_model.h"

namespace megalith {

/// Two parts of a tokenizer.json: the rules of normalisation, and a unigram model.
Json precompiled_json(const SentencePieceModel& model);
Json unigram_json(const SentencePieceModel& model);

/// `begin_mark`, one of the special tokens, is put before each text.
std::string to_tokenizer_json(const SentencePieceModel& model,
                              const std::map<int32_t, std::string>& special_tokens,
                              std::optional<int32_t> begin_mark);

}  // namespace megalith
