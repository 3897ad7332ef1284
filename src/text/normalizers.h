// The ways in which a tokenizer rewrites valid UTF-8 before it looks for words, each with the
// result of its namesake in Hugging Face's `tokenizers`.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/pattern.h"

namespace megalith {

/// Safe on many threads.
using Normalizer = std::function<std::string(std::string_view)>;

enum class UnicodeForm { kNfc, kNfd, kNfkc, kNfkd };

Normalizer unicode_normalizer(UnicodeForm form);

/// Leaves an empty text empty.
Normalizer prepending(std::string prefix);

/// `from` must not be empty.
Normalizer replacing(std::string from, std::string to);
Normalizer replacing(Pattern from, std::string to);

/// Removes white space.
Normalizer stripping(bool at_start, bool at_end);

/// Each character on its own, so that a final sigma is not told apart.
std::string to_lower_case(std::string_view text);

/// Removes combining marks, without decomposing anything first.
std::string without_marks(std::string_view text);

struct BertNormalizer {
  bool cleans = true;  ///< Drops control characters, and makes all white space a plain space.
  bool parts_ideographs = true;
  bool strips_accents = true;
  bool lowers = true;

  std::string operator()(std::string_view text) const;
};

}  // namespace megalith
