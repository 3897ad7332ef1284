// One head's relative position bias or ALiBi, unrolled for a segment. There is a float for every
// lead (query position minus key position), so one key's biases for consecutive queries are
// contiguous.
#pragma once

#include <algorithm>

#include "kernels/attention.h"

namespace megalith {

class UnrolledBias {
 public:
  /// The last of the `queries` lines up with the last of the `keys`; `spare` more may follow it.
  UnrolledBias(float* memory, int64_t queries, int64_t keys, int64_t spare)
      : memory_(memory), least_lead_(1 - queries), size_(queries + keys + spare) {}

  float* at(int64_t lead) const { return memory_ + (lead - least_lead_); }

  void unroll(const Tensor& bias, int64_t head) const {
    for (int64_t i = 0; i < size_; ++i) memory_[i] = *bias.data<float>(row(i, bias.rows()), head);
  }

  void unroll(const Alibi& alibi, int64_t head) const {
    const float slope = alibi.slope(head);
    for (int64_t i = 0; i < size_; ++i) memory_[i] = -slope * alibi.distance(least_lead_ + i);
  }

  void clear() const { std::fill_n(memory_, size_, 0.0F); }

  /// The reverse of unroll(), for a gradient: each of the `rows` sums gets factor times its floats.
  void fold(float* sums, int64_t rows, float factor) const {
    std::fill_n(sums, rows, 0.0F);
    for (int64_t i = 0; i < size_; ++i) sums[row(i, rows)] += factor * memory_[i];
  }

 private:
  int64_t row(int64_t index, int64_t rows) const {
    return std::clamp<int64_t>(rows / 2 - (least_lead_ + index), 0, rows - 1);
  }

  float* memory_;
  int64_t least_lead_;
  int64_t size_;
};

}  // namespace megalith
