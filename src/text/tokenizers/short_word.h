// Byte-pair merging of a short word, one merge at a time and almost without branches.
//
// A merge needs two lookups in a table of megabytes before the next can be chosen. So merge()
// only prefetches them, and the caller works on other words until they have arrived.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "text/tokenizers/merge_table.h"

namespace megalith {

class ShortWord {
 public:
  static bool fits(size_t symbols, const MergeTable& merges) {
    return symbols + 2 <= kPlaces && merges.size() < kNoRank;
  }

  void start(std::span<const int32_t> symbols, const MergeTable& merges) {
    last_ = symbols.size();
    symbols_[0] = symbols_[last_ + 1] = kEdge;
    std::ranges::copy(symbols, &symbols_[1]);
    live_ = ~uint64_t{0} >> (kPlaces - 2 - last_);
    pairs_.fill(kNoPair);
    for (size_t left = 1; left < last_; ++left) {
      set_pair(left, merges.find_initial(symbols[left - 1], symbols[left]));
    }
  }

  /// Makes the next merge, which find_pairs() must follow. Returns false if there is none.
  bool merge(const MergeTable& merges) {
    const int32_t best = lowest_pair();
    if (best >= kNoPair) return false;
    merged_ = best % kPlaces;
    const uint64_t later = live_ & ~uint64_t{1} << merged_;
    const size_t right = std::countr_zero(later);
    before_ = std::bit_width(live_ & ((uint64_t{1} << merged_) - 1)) - 1;
    after_ = std::countr_zero(later & (later - 1));
    live_ ^= uint64_t{1} << right;
    pairs_[right] = kNoPair;
    symbols_[merged_] = results_[merged_];
    merges.prefetch(symbols_[before_], symbols_[merged_]);
    merges.prefetch(symbols_[merged_], symbols_[after_]);
    return true;
  }

  /// Looks up the two pairs that the last merge made.
  void find_pairs(const MergeTable& merges) {
    const MergeTable::Outcome first = merges.find(symbols_[before_], symbols_[merged_]);
    const MergeTable::Outcome second = merges.find(symbols_[merged_], symbols_[after_]);
    set_pair(before_, first);
    set_pair(merged_, second);
  }

  void append_ids(std::vector<int32_t>& ids) const {
    for (uint64_t left = live_ - 1; (left & (left - 1)) != 0; left &= left - 1) {
      ids.push_back(symbols_[std::countr_zero(left)]);
    }
  }

 private:
  static constexpr size_t kPlaces = 64;
  static constexpr int32_t kEdge = -1;  // The symbol before and after the word. It never merges.
  static constexpr int32_t kNoRank = INT32_MAX / kPlaces;
  static constexpr int32_t kNoPair = kNoRank * kPlaces;

  void set_pair(size_t left, MergeTable::Outcome merge) {
    pairs_[left] = std::min(merge.rank, kNoRank) * kPlaces + left;
    results_[left] = merge.result;
  }

  int32_t lowest_pair() const {
    using Four = int32_t __attribute__((vector_size(16)));
    const auto lower = [](Four a, Four b) { return a < b ? a : b; };
    const auto load = [&](size_t first) {
      Four pairs;
      std::memcpy(&pairs, &pairs_[first], sizeof pairs);
      return pairs;
    };
    // Sixteen pairs at a time, so that most words take the same branches.
    const auto lowest_from = [&](size_t first) {
      return lower(lower(load(first), load(first + 4)), lower(load(first + 8), load(first + 12)));
    };
    Four lowest = lowest_from(0);
    for (size_t first = 16; first < last_; first += 16) lowest = lower(lowest, lowest_from(first));
    lowest = lower(lowest, Four{lowest[2], lowest[3], lowest[0], lowest[1]});
    return lower(lowest, Four{lowest[1], lowest[0], lowest[3], lowest[2]})[0];
  }

  // All by place. A merged symbol keeps the place of its left half, and a pair that of its left.
  std::array<int32_t, kPlaces> symbols_{};
  std::array<int32_t, kPlaces> pairs_{};    // rank * kPlaces + place.
  std::array<int32_t, kPlaces> results_{};  // What the pair merges into.
  uint64_t live_ = 0;                       // The places that hold a symbol or an edge.
  size_t last_ = 0;                         // The place before the second edge.
  size_t merged_ = 0;                       // By the last merge, and then its neighbours.
  size_t before_ = 0;
  size_t after_ = 0;
};

}  // namespace megalith
