#include "infer/text_stream.h"

#include <utility>

#include "text/utf8.h"

namespace megalith {

TextStream::TextStream(const Tokenizer& tokenizer, std::vector<int32_t> prompt)
    : tokenizer_(tokenizer),
      ids_(std::move(prompt)),
      text_(tokenizer.decode(ids_)),
      taken_(text_.size()) {}

std::string TextStream::add(int32_t id) {
  // A token's text depends on those before it. Decoding them costs less than attending to them.
  ids_.push_back(id);
  text_ = tokenizer_.decode(ids_);
  std::string_view settled = text_;
  while (settled.ends_with(kReplacementCharacter)) {
    settled.remove_suffix(kReplacementCharacter.size());
  }
  return take(settled.size());
}

std::string TextStream::take(size_t end) {
  if (end <= taken_) return "";
  const size_t start = std::exchange(taken_, end);
  return text_.substr(start, end - start);
}

}  // namespace megalith
