// The KV cache of generation: the keys and values of one sequence's earlier tokens, and the
// states in which they left its recurrent layers. Each sequence has its own memory, so that it
// joins and leaves a batch without a copy.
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
  Segments all_keys_;  // Of the current batch, for all its layers.
};

/// For one batch, each of whose segments continues the sequence of a cache.
class BatchedKvCache final : public AttentionStrategy {
 public:
  BatchedKvCache(Device& device, const HostBatch& batch,
                 std::span<const std::shared_ptr<KvCache>> caches);

  void forward(Device& device, const AttentionSite& site, AttentionOperands& operands) override;
  std::span<const ContinuedSequence> sequences() const override { return sequences_; }

 private:
  std::vector<ContinuedSequence> sequences_;
  std::vector<ContinuedSequence> sources_;  // An encoder's, which has no cache.
};

}  // namespace megalith
