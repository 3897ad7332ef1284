// Byte-pair encoding of a word: start from its bytes or characters, and keep merging the pair of
// neighbours with the lowest rank, the leftmost among equals. A word of n bytes takes O(n log n).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizers/merge_table.h"
#include "text/tokenizers/short_word.h"
#include "text/tokenizers/token_table.h"
#include "text/tokenizers/word_ids.h"

namespace megalith {

struct BpeModel {
  MergeTable merges;
  int64_t size = 0;                ///< Higher ids belong to added tokens.
  bool byte_level = false;         ///< Words start as GPT-2's bytes, not as characters.
  bool byte_fallback = false;      ///< A character without a token becomes those of its bytes.
  bool ignore_merges = false;      ///< A word that is a token is taken whole.
  bool fuse_unknown = false;       ///< A run of unknown characters gives one id.
  std::optional<int32_t> unknown;  ///< Without it, unknown characters are dropped,
  bool needs_unknown = false;  ///< or refused, if the model names a token for them that it lacks.
};

/// Encodes words on one thread.
class BpeEncoder {
 public:
  BpeEncoder(const BpeModel& model, const TokenTable& tokens);

  /// No word may be empty.
  void append_ids(std::span<const std::string_view> words, WordIds& result);

 private:
  /// A link in the list of a word's tokens. One that was merged into its left neighbour has id -1.
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
  };

  /// -1 for a token that the model lacks.
  int32_t id_of(std::string_view token) const;

  void find_whole_words(std::span<const std::string_view> words);
  void start_symbols(std::string_view word);
  bool push_fallback_bytes(std::string_view character);
  void queue_pair(int32_t left);
  void merge_long_word(std::vector<int32_t>& ids);
  void finish_short_words(size_t count, WordIds& result);

  const BpeModel& model_;
  const TokenTable& tokens_;
  std::array<int32_t, 256> byte_ids_{};  // The token of each byte that stands alone, or -1.
  bool has_every_byte_ = false;          // Of a byte-level model.
  std::string spelled_text_;
  std::vector<std::string_view> spellings_;
  std::vector<int32_t> whole_ids_;  // Of each word that is a token, for ignore_merges.
  std::vector<int32_t> first_ids_;  // Of the word, before any merge.
  std::vector<ShortWord> short_words_;
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> queue_;  // A heap of rank << 32 | position of the left symbol.
};

}  // namespace megalith
