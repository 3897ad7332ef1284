#include "text/tokenizers/merge_table.h"

#include <algorithm>
#include <bit>

namespace megalith {

MergeTable::MergeTable(std::span<const Merge> merges)
    : slots_(std::bit_ceil(3 * merges.size() + 1), {.rank = Outcome().rank}),
      slot_mask_(slots_.size() - 1),
      size_(merges.size()) {
  constexpr size_t kPrefetchDistance = 16;
  for (size_t i = 0; i < merges.size(); ++i) {
    const Merge& later = merges[std::min(i + kPrefetchDistance, merges.size() - 1)];
    prefetch(later.left, later.right);
    const auto [left, right, result, rank] = merges[i];
    slots_[slot(left, right)] = merges[i];
    if ((left | right) < kLowIds) low_pairs_[left * kLowIds + right] = {result, rank};
  }
}

}  // namespace megalith
