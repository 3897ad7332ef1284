// The KV cache of generation: the keys and values of one sequence's earlier tokens, and the
// states in which they left its recurrent layers.
#pragma once

#include <map>

#include "ops/attention/attention.h"

namespace megalith {

class KvCache final : public AttentionStrategy {
 public:
  explicit KvCache(int64_t capacity) : capacity_(capacity) {}

  /// The tokens before the current batch.
  int64_t length() const { return length_; }

  /// Call it once a batch has passed through all the layers.
  void advance(int64_t tokens) { length_ += tokens; }

  /// Self-attention appends the batch's keys and values, and attends to all that are cached.
  /// Cross-attention caches those of the first batch, since later ones have no source.
  void forward(Device& device, const AttentionSite& site, AttentionOperands& operands) override;

  Carry carry(const Parameter* owner) override;

 private:
  struct Entry {
    Tensor k;
    Tensor v;
    Segments segments;
  };

  Entry append(Device& device, int64_t layer, const AttentionOperands& operands);

  int64_t capacity_;  // In tokens.
  int64_t length_ = 0;
  std::map<int64_t, Tensor> self_;  // By layer: [capacity, keys then values].
  std::map<int64_t, Entry> cross_;
  std::map<const Parameter*, std::shared_ptr<Value>> states_;
};

}  // namespace megalith
