// A per-thread cache from words to ids, of at most 9 MiB. It is cleared when full. Entries are in
// order of first use, so frequent words share cache lines and pages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/integers.h"

namespace megalith {

class WordCache {
 public:
  /// Appends the ids of a word. If they are not known, `encode()` must append them.
  template <class Encode>
  void append_ids(std::string_view word, std::vector<int32_t>& ids, Encode encode) {
    if (word.size() > kLongestWord) return encode();
    if (word_count_ == kSlots / 2 || entries_.size() > kEntryCells) clear();
    const uint64_t hash = hash_bytes(word);
    const auto tag = static_cast<uint32_t>(hash >> 32) & ~kOffsetMask;
    size_t slot = hash % kSlots;
    for (; slots_[slot] != 0; slot = (slot + 1) % kSlots) {
      if ((slots_[slot] & ~kOffsetMask) != tag) continue;
      const int32_t* entry = &entries_[slots_[slot] & kOffsetMask];
      const int32_t count = entry[1];
      if (entry[0] != std::ssize(word) ||
          std::memcmp(entry + 2 + count, word.data(), word.size()) != 0)
        continue;
      for (int32_t i = 0; i < count; ++i) ids.push_back(entry[2 + i]);
      return;
    }
    const size_t start = ids.size();
    encode();
    slots_[slot] = tag | store(word, std::span(ids).subspan(start));
  }

 private:
  static constexpr size_t kLongestWord = 128;
  static constexpr size_t kSlots = 1 << 18;
  static constexpr uint32_t kOffsetMask = (1 << 21) - 1;
  static constexpr size_t kEntryCells = kOffsetMask - 2 * kLongestWord;  // One more word fits.

  uint32_t store(std::string_view word, std::span<const int32_t> ids) {
    const size_t offset = entries_.size();
    entries_.reserve(kOffsetMask + 1);
    entries_.push_back(static_cast<int32_t>(word.size()));
    entries_.push_back(static_cast<int32_t>(ids.size()));
    entries_.insert(entries_.end(), ids.begin(), ids.end());
    const size_t text_start = entries_.size();
    entries_.resize(text_start + divide_up(std::ssize(word), sizeof(int32_t)));
    std::memcpy(entries_.data() + text_start, word.data(), word.size());
    ++word_count_;
    return offset;
  }

  void clear() {
    std::ranges::fill(slots_, 0);
    entries_.resize(1);
    word_count_ = 0;
  }

  // A slot holds bits of a word's hash above the offset of its entry; 0 is a free slot. An entry is
  // the count of bytes, the count of ids, the ids and the bytes.
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(kSlots);
  std::vector<int32_t> entries_ = {0};
  size_t word_count_ = 0;
};

}  // namespace megalith
