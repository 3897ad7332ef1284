// BERT's WordPiece: a word is cut from the left into the longest tokens that fit. If some part of
// it has no token, the whole word is unknown.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizers/token_table.h"

namespace megalith {

struct WordPieceModel {
  int64_t size = 0;  ///< Higher ids belong to added tokens.
  int32_t unknown = 0;
  std::string prefix = "##";   ///< Of each token but a word's first.
  int64_t longest_word = 100;  ///< In characters; a longer one is unknown.
};

/// Encodes words on one thread.
class WordPieceEncoder {
 public:
  WordPieceEncoder(const WordPieceModel& model, const TokenTable& tokens)
      : model_(model), tokens_(tokens) {}

  void append_ids(std::string_view word, std::vector<int32_t>& ids);

 private:
  bool append_pieces(std::string_view word, std::vector<int32_t>& ids);

  const WordPieceModel& model_;
  const TokenTable& tokens_;
  std::string candidate_;
};

/// Removes the spaces that splitting into words puts before English punctuation and contractions.
std::string clean_up_tokenization(std::string text);

}  // namespace megalith
