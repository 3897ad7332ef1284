// The record of which tokenizer made a token file, kept beside it as <prefix>.stamp.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"

namespace megalith {

/// The fingerprint of NullTokenizer, whose ids come from elsewhere: it agrees with every other.
inline constexpr const char* kAnyTokenizer = "any";

struct TokenizerStamp {
  /// Equal for tokenizers that give the same ids.
  std::string fingerprint;
  int64_t vocabulary_size = 0;
  std::optional<int64_t> eod;

  bool operator==(const TokenizerStamp&) const = default;
};

/// The stamp file's text, for the token file whose fingerprint is `content`.
std::string format_stamp(const TokenizerStamp& stamp, uint64_t content);

/// Nothing if there is no such file, or if it was written for other tokens than `content`.
std::optional<TokenizerStamp> read_stamp(const Path& path, uint64_t content);

}  // namespace megalith
