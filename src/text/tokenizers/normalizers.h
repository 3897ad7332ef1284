// Normalizers, which rewrite valid UTF-8 before it is split into words. Each gives the same result
// as the one of that name in Hugging Face's `tokenizers`.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/tokenizers/pattern.h"

namespace megalith {

/// Thread-safe.
struct Normalizer {
  std::function<std::string(std::string_view text)> rewrite;

  /// Needed only if a prefix normalizes to a different length alone than within the text.
  std::function<size_t(std::string_view text, size_t length)> map_start;

  /// How many bytes of the rewritten text stem from the first `length` of the text.
  size_t mapped_start(std::string_view text, size_t length) const;
};

enum class UnicodeForm { kNfc, kNfd, kNfkc, kNfkd };

Normalizer unicode_normalizer(UnicodeForm form);

/// Leaves an empty text empty.
Normalizer prepending(std::string prefix);

Normalizer replacing(const std::string& from, const std::string& to);
Normalizer replacing(const Pattern& from, const std::string& to);

/// Removes white space.
Normalizer stripping(bool at_start, bool at_end);

/// Each character on its own, so that a final sigma is not told apart.
std::string to_lower_case(std::string_view text);

/// Removes combining marks, without decomposing anything first.
std::string without_marks(std::string_view text);

struct BertNormalizer {
  bool clean_text = true;  ///< Drops control characters, and makes all white space a plain space.
  bool handle_chinese_chars = true;
  bool strip_accents = true;
  bool lowercase = true;

  std::string operator()(std::string_view text) const;
};

}  // namespace megalith
