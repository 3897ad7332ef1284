// SentencePiece's compiled rules of normalisation: the size of a darts-clone trie, the trie's
// 32-bit units in blocks of 256, and the replacement strings to which its leaves point.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace megalith {

class CharacterMap {
 public:
  /// Refuses a table with a link that leads outside it.
  explicit CharacterMap(std::string_view bytes);

  /// Applies the rules as `tokenizers` does, which is by grapheme and not by the longest match.
  std::string operator()(std::string_view text) const;

 private:
  bool is_valid() const;
  size_t children(size_t unit) const;

  /// The replacement of the shortest start of `text` that has one.
  std::optional<std::string_view> find(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string replacements_;
};

/// Padded base 64 (RFC 4648), in which a tokenizer.json stores the rules.
std::string to_base64(std::string_view bytes);

/// Refuses a character that is not a digit of base 64.
std::string from_base64(std::string_view text);

}  // namespace megalith
