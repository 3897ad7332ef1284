// Byte-pair encoding of one word: start from its bytes or characters, and keep merging the pair of
// neighbours with the lowest rank, the leftmost among equals. A word of n bytes takes O(n log n).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizers/token_table.h"

namespace megalith {

struct Merge {
  int32_t left = -1;
  int32_t right = -1;
  int32_t result = -1;
  int32_t rank = 0;
};

/// Finds a merge by its pair, in one flat table. Of two merges of the same pair the later counts.
class MergeTable {
 public:
  MergeTable() = default;
  explicit MergeTable(std::span<const Merge> merges);

  /// Its result is negative if the pair does not merge.
  const Merge& find(int32_t left, int32_t right) const { return slots_[slot(left, right)]; }

 private:
  size_t slot(int32_t left, int32_t right) const;

  std::vector<Merge> slots_ = std::vector<Merge>(1);  // A power of two, never full.
};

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

  /// The word must not be empty.
  void append_ids(std::string_view word, std::vector<int32_t>& ids);

 private:
  /// A link in the list of a word's tokens. One that was merged into its left neighbour has id -1.
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
  };

  /// -1 for a token that the model lacks.
  int32_t id_of(std::string_view token) const;

  void start_symbols(std::string_view word);
  bool push_fallback_bytes(std::string_view character);
  void push_symbol(int32_t id);
  void queue_pair(int32_t left);
  void merge_symbols();

  const BpeModel& model_;
  const TokenTable& tokens_;
  std::array<int32_t, 256> byte_ids_{};  // The token of each byte that stands alone, or -1.
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> queue_;  // A heap of rank << 32 | position of the left symbol.
};

}  // namespace megalith
