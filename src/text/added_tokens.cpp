#include "text/added_tokens.h"

#include <algorithm>

#include "text/utf8.h"

namespace megalith {

void AddedTokens::add(const std::string& text, Token token) {
  if (text.empty()) return;
  tokens_[text] = token;
  std::vector<size_t>& lengths = lengths_[static_cast<uint8_t>(text[0])];
  const auto place = std::ranges::lower_bound(lengths, text.size(), std::greater());
  if (place == lengths.end() || *place != text.size()) lengths.insert(place, text.size());
}

std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t start = 0; start < text.size(); ++start) {
    for (const size_t length : lengths_[static_cast<uint8_t>(text[start])]) {
      const auto found = tokens_.find(text.substr(start, length));
      if (found == tokens_.end()) continue;
      const auto& [spelling, token] = *found;
      const std::string_view before = text.substr(0, start);
      const std::string_view after = text.substr(start + spelling.size());
      return Match{token.takes_space_before ? trim_end(before) : before, token.id,
                   token.takes_space_after ? trim_start(after) : after};
    }
  }
  return std::nullopt;
}

}  // namespace megalith
