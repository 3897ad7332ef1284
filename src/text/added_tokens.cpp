#include "text/added_tokens.h"

#include <algorithm>

#include "text/utf8.h"

namespace megalith {

void AddedTokens::add(const std::string& text, Token token) {
  if (text.empty() || texts_.find(text)) return;
  texts_.add(text, texts_.size());
  tokens_.push_back(token);
  std::vector<size_t>& lengths = lengths_[static_cast<uint8_t>(text[0])];
  const auto place = std::ranges::lower_bound(lengths, text.size(), std::greater());
  if (place == lengths.end() || *place != text.size()) lengths.insert(place, text.size());
}

std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t start = 0; start < text.size(); ++start) {
    for (const size_t length : lengths_[static_cast<uint8_t>(text[start])]) {
      const std::string_view spelling = text.substr(start, length);
      const auto index = texts_.find(spelling);
      if (!index) continue;
      const Token& token = tokens_[*index];
      const std::string_view before = text.substr(0, start);
      const std::string_view after = text.substr(start + spelling.size());
      return Match{token.takes_space_before ? trim_end(before) : before, token.id,
                   token.takes_space_after ? trim_start(after) : after};
    }
  }
  return std::nullopt;
}

}  // namespace megalith
