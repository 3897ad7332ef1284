// A per-thread cache from words to ids. It starts small, and grows to 24 MiB at most.
//
// A word hashes to one cache line, which holds the two words there that were used last. Most words
// and their ids fit in their half of the line, so a hit costs one prefetched load and one branch.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizers/huge_page_allocator.h"
#include "text/tokenizers/pattern.h"
#include "text/tokenizers/word_ids.h"

namespace megalith {

class WordCache {
 public:
  /// Appends the ids of words that are not in the cache.
  using Encode = std::function<void(std::span<const std::string_view> words, WordIds& result)>;

  explicit WordCache(Encode encode);

  /// The word must not be empty.
  void append_ids(std::string_view word, std::vector<int32_t>& ids);

  /// For the consecutive words at the start of `text`, which end at `ends`: at most a WordEnds.
  void append_ids(std::string_view text, std::span<const size_t> ends, std::vector<int32_t>& ids);

 private:
  static constexpr size_t kInlineIds = 4;

  /// The bytes of a word of up to 15, then its length in 4 bits. Or the hash and the length of a
  /// longer word, whose bytes follow its ids in overflow_. The last 4 bits are the entry's.
  using Key = __uint128_t;

  struct Entry {
    Key key = 0;
    std::array<int32_t, kInlineIds> ids{};  ///< Or their offset in overflow_, and their number.

    bool has(Key other) const { return ((key ^ other) & ~Key{0} >> 4) == 0; }

    /// 0 if the ids are in overflow_.
    size_t inline_ids() const { return key >> 124; }
  };

  /// The most recently used first.
  struct alignas(64) Set {
    std::array<Entry, 2> entries;
  };

  /// Where the ids of a missing word belong among the known ones.
  struct Gap {
    const int32_t* place;
    size_t missing_word;
  };

  static Key short_key(const char* bytes, size_t length);
  static Key key_of(std::string_view word);
  Set& set_of(Key key);

  /// The result is valid until the next call.
  std::optional<std::span<const int32_t>> find(std::string_view word, Key key);

  /// For a few words, the first at `begin`: writes the ids of those in the cache, and leaves gaps
  /// for the others. Returns the end of the ids.
  int32_t* write_known(std::string_view text, std::span<const size_t> ends, size_t begin,
                       int32_t* out);

  /// The word's index in missing_words_. A recent miss of the same word is shared.
  size_t add_missing(std::string_view word, Key key);
  void encode_missing();
  void insert(std::string_view word, Key key, std::span<const int32_t> ids);
  void make_room();

  Encode encode_;
  HugePageVector<Set> sets_;  // A power of two.
  size_t set_mask_;
  std::vector<int32_t> overflow_;
  size_t misses_ = 0;
  bool is_full_ = false;  // Whether overflow_ had no room for a word.

  std::vector<Gap> gaps_;
  std::vector<std::string_view> missing_words_;
  std::vector<Key> missing_keys_;
  std::array<size_t, 256> recent_misses_{};  // Indices of missing words, by their hash.
  WordIds missing_ids_;
};

}  // namespace megalith
