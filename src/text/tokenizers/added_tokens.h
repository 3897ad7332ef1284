// Tokens such as <|endoftext|>, which are found in the text as they are, before any merging.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizers/token_table.h"

namespace megalith {

/// What the name of a special token in a text becomes.
enum class SpecialNames { kTokens, kText };

class AddedTokens {
 public:
  struct Token {
    int32_t id = 0;
    bool is_special = true;
    bool lstrip = false;
    bool rstrip = false;
  };

  void add(const std::string& text, Token token);

  /// Scans `text`, appending the id of each added token (leftmost, then longest) and calling
  /// `encode_plain` on each non-empty gap between them. Returns the number of special tokens found.
  template <class EncodePlain>
  int64_t split(std::string_view text, SpecialNames names, std::vector<int32_t>& ids,
                EncodePlain encode_plain) const {
    int64_t specials = 0;
    size_t done = 0;
    for (Match match; (match = find(text, match.end)).token != nullptr;) {
      if (match.token->is_special && names == SpecialNames::kText) continue;
      const Match taken = with_spaces(text, done, match);
      if (taken.begin >= taken.end) continue;  // It is white space that an earlier token took.
      if (taken.begin > done) encode_plain(text.substr(done, taken.begin - done));
      ids.push_back(match.token->id);
      specials += match.token->is_special ? 1 : 0;
      done = taken.end;
    }
    if (done < text.size()) encode_plain(text.substr(done));
    return specials;
  }

 private:
  struct Match {
    const Token* token = nullptr;
    size_t begin = 0;
    size_t end = 0;
  };

  Match find(std::string_view text, size_t from) const;

  /// Extends a match by the white space that lstrip and rstrip consume, but not before `done`.
  static Match with_spaces(std::string_view text, size_t done, Match match);

  TokenTable texts_;
  std::vector<Token> tokens_;                     // In the order of texts_.
  std::array<std::vector<size_t>, 256> lengths_;  // By first byte, longest first.
  std::string first_bytes_;                       // Each once.
};

}  // namespace megalith
