// Tokens such as <|endoftext|>, which are found in the text as they are, before any merging.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/token_table.h"

namespace megalith {

class AddedTokens {
 public:
  struct Token {
    int32_t id = 0;
    bool takes_space_before = false;
    bool takes_space_after = false;
  };

  void add(const std::string& text, Token token);

  /// Goes through `text` in order, appending the id of each added token (the leftmost, then the
  /// longest) and calling `encode_plain` on each stretch between them that is not empty.
  template <class EncodePlain>
  void split(std::string_view text, std::vector<int32_t>& ids, EncodePlain encode_plain) const {
    while (const std::optional<Match> match = find(text)) {
      if (!match->before.empty()) encode_plain(match->before);
      ids.push_back(match->id);
      text = match->after;
    }
    if (!text.empty()) encode_plain(text);
  }

 private:
  struct Match {
    std::string_view before;
    int32_t id = 0;
    std::string_view after;
  };

  std::optional<Match> find(std::string_view text) const;

  TokenTable texts_;
  std::vector<Token> tokens_;                     // In the order of texts_.
  std::array<std::vector<size_t>, 256> lengths_;  // By first byte, longest first.
};

}  // namespace megalith
