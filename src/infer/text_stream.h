// The text of a continuation, piece by piece as its tokens come. The pieces joined are what
// decoding all the tokens at once adds to the prompt.
#pragma once

#include <string>
#include <vector>

#include "text/tokenizers/tokenizer.h"

namespace megalith {

class TextStream {
 public:
  TextStream(const Tokenizer& tokenizer, std::vector<int32_t> prompt);

  /// The text that this token adds. A character whose bytes may not all have come is held back.
  std::string add(int32_t id);

  /// What was held back.
  std::string finish() { return take(text_.size()); }

 private:
  void drop_old_tokens();
  std::string take(size_t end);

  const Tokenizer& tokenizer_;
  // Only the latest ids are kept, so that a token costs the same however many came before.
  std::vector<int32_t> ids_;
  std::string text_;  // Decoded from `ids_`.
  size_t taken_;      // The bytes of it that have been returned, or belong to the prompt.
};

}  // namespace megalith
