// The stages by which Hugging Face's `tokenizers` takes a text to ids: find added tokens,
// normalise, find more added tokens, split into words, and give each word to the model.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizers/added_tokens.h"
#include "text/tokenizers/bpe.h"
#include "text/tokenizers/normalizers.h"
#include "text/tokenizers/pattern.h"
#include "text/tokenizers/tokenizer.h"
#include "text/tokenizers/unigram.h"
#include "text/tokenizers/wordpiece.h"

namespace megalith {

/// Cuts a word into the matches of a pattern and the gaps between them.
struct SplitStep {
  /// What becomes of the matches.
  enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  bool is_inverted = false;  ///< Matches and gaps swap their roles.
};

/// Writes `space` for each space, and puts one before the words that lack it.
struct SpaceStep {
  enum class Prefix { kNever, kFirstWord, kEveryWord };

  std::string space;
  Prefix prefix = Prefix::kNever;
};

struct TextPipeline {
  TokenTable tokens;  ///< The model's, and then the added ones.
  AddedTokens raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokens normalized_tokens;
  std::vector<std::variant<SplitStep, SpaceStep>> steps;
  std::variant<BpeModel, UnigramModel, WordPieceModel> model;

  bool is_byte_level() const;

  /// `lead` is the length of a prefix of the text, and becomes its length in the result.
  std::string normalize(std::string_view text, size_t* lead = nullptr) const;

  /// SentencePiece's BPE merges a whole text as one word, which no cache can help with. This last
  /// step cuts before each run of spaces, if the model is such that the ids stay the same.
  void split_at_spaces_if_exact();

  std::unique_ptr<TextEncoder> make_encoder(SpecialNames names) const;
};

}  // namespace megalith
