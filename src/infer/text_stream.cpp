#include "infer/text_stream.h"

#include <algorithm>
#include <utility>

#include "text/utf8.h"

namespace megalith {
namespace {

/// A token's text depends on the few before it: those that hold the start of its character, and
/// those with which it loses a space.
constexpr size_t kContextTokens = 16;

}  // namespace

TextStream::TextStream(const Tokenizer& tokenizer, std::vector<int32_t> prompt)
    : tokenizer_(tokenizer),
      ids_(std::move(prompt)),
      text_(tokenizer.decode(ids_)),
      taken_(text_.size()) {}

std::string TextStream::add(int32_t id) {
  if (ids_.size() >= 2 * kContextTokens) drop_old_tokens();
  ids_.push_back(id);
  text_ = tokenizer_.decode(ids_);
  const bool may_be_cut = text_.ends_with(kReplacementCharacter);
  return take(text_.size() - (may_be_cut ? kReplacementCharacter.size() : 0));
}

void TextStream::drop_old_tokens() {
  const size_t held_back = text_.size() - std::min(taken_, text_.size());
  ids_.erase(ids_.begin(), ids_.end() - kContextTokens);
  text_ = tokenizer_.decode(ids_);
  taken_ = text_.size() - std::min(held_back, text_.size());
}

std::string TextStream::take(size_t end) {
  if (end <= taken_) return "";
  const size_t start = std::exchange(taken_, end);
  return text_.substr(start, end - start);
}

}  // namespace megalith
