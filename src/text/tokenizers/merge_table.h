// The merges of BPE, by their pair of tokens.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/tokenizers/huge_page_allocator.h"

namespace megalith {

struct Merge {
  int32_t left = -1;
  int32_t right = -1;
  int32_t result = -1;
  int32_t rank = 0;  ///< Less than the number of merges.
};

/// One flat hash table. Of two merges of the same pair the later counts.
class MergeTable {
 public:
  struct Outcome {
    int32_t result = -1;
    int32_t rank = INT32_MAX;
  };

  MergeTable() : MergeTable(std::span<const Merge>()) {}
  explicit MergeTable(std::span<const Merge> merges);

  size_t size() const { return size_; }

  /// The default if the pair does not merge.
  Outcome find(int32_t left, int32_t right) const {
    const Merge& merge = slots_[slot(left, right)];
    return {merge.result, merge.rank};
  }

  /// The same, but faster for the symbols with which a word starts: bytes have the lowest ids.
  Outcome find_initial(int32_t left, int32_t right) const {
    return (left | right) < kLowIds ? low_pairs_[left * kLowIds + right] : find(left, right);
  }

  void prefetch(int32_t left, int32_t right) const {
    __builtin_prefetch(&slots_[first_slot(left, right)]);
  }

 private:
  static constexpr int32_t kLowIds = 256;

  size_t first_slot(int32_t left, int32_t right) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const uint64_t pair = static_cast<uint64_t>(left) << 25 | static_cast<int64_t>(right);
    return pair * kGoldenRatio >> 32 & slot_mask_;
  }

  size_t slot(int32_t left, int32_t right) const {
    for (size_t index = first_slot(left, right);; index = (index + 1) & slot_mask_) {
      // One branch for "found or free", which is predictable. Either alone is not.
      const Merge& merge = slots_[index];
      const int32_t difference = (merge.left ^ left) | (merge.right ^ right);
      if ((difference & ~(merge.result >> 31)) == 0) return index;
    }
  }

  HugePageVector<Merge> slots_;  // A power of two, never full.
  size_t slot_mask_;
  size_t size_;
  std::vector<Outcome> low_pairs_ = std::vector<Outcome>(size_t{kLowIds} * kLowIds);
};

}  // namespace megalith
