// The stages by which Hugging Face's `tokenizers` takes a text to ids: find added tokens,
// normalise, find more added tokens, split into words, merge each word.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/pattern.h"
#include "text/tokenizer.h"

namespace megalith {

struct Normalizer {
  enum class Kind { kNfc, kNfkc, kPrepend, kReplace };

  Kind kind = Kind::kNfc;
  std::string content;   ///< What is prepended, or put in.
  std::string replaced;  ///< What is taken out; never empty.
};

/// Makes a word of each match, and of each gap between matches unless those are dropped.
struct SplitStep {
  Pattern pattern;
  bool drops_gaps = false;
};

/// Writes `space` for each space, and puts one before the words that lack it.
struct SpaceStep {
  enum class Prefix { kNever, kFirstWord, kEveryWord };

  std::string space;
  Prefix prefix = Prefix::kNever;
};

struct BpePipeline {
  AddedTokens raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokens normalized_tokens;
  std::vector<std::variant<SplitStep, SpaceStep>> steps;
  BpeModel model;

  std::string normalize(std::string_view text) const;

  /// SentencePiece merges a whole text as one word, which no cache can help with. This last step
  /// cuts before each run of spaces, if the model is such that the ids stay the same.
  void split_at_spaces_if_exact();

  std::unique_ptr<TextEncoder> make_encoder() const;
};

}  // namespace megalith
