#include "text/tokenizers/added_tokens.h"

#include <algorithm>

#include "text/utf8.h"

namespace megalith {

void AddedTokens::add(const std::string& text, Token token) {
  if (text.empty() || texts_.find(text)) return;
  texts_.add(text, texts_.size());
  tokens_.push_back(token);
  std::vector<size_t>& lengths = lengths_[static_cast<uint8_t>(text[0])];
  if (lengths.empty()) first_bytes_ += text[0];
  const auto place = std::ranges::lower_bound(lengths, text.size(), std::greater());
  if (place == lengths.end() || *place != text.size()) lengths.insert(place, text.size());
}

AddedTokens::Match AddedTokens::find(std::string_view text, size_t from) const {
  if (tokens_.empty()) return {};
  for (size_t start = from; start < text.size(); ++start) {
    // In most tokenizers all added tokens start with the same byte, so memchr is much faster.
    if (first_bytes_.size() == 1) start = text.find(first_bytes_[0], start);
    if (start == std::string_view::npos) break;
    for (const size_t length : lengths_[static_cast<uint8_t>(text[start])]) {
      const std::string_view token_text = text.substr(start, length);
      const auto index = texts_.find(token_text);
      if (index) return {&tokens_[*index], start, start + token_text.size()};
    }
  }
  return {};
}

AddedTokens::Match AddedTokens::with_spaces(std::string_view text, size_t done, Match match) {
  if (match.token->lstrip) {
    match.begin =
        done + trim_end(text.substr(done, match.begin - std::min(done, match.begin))).size();
  }
  if (match.token->rstrip) {
    // What lies before `done` is white space too, and need not be read again.
    match.end = text.size() - trim_start(text.substr(std::max(match.end, done))).size();
  }
  return match;
}

}  // namespace megalith
