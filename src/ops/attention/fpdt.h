// Causal attention over a micro-batch that passes through a block one chunk at a time (FPDT).
//
// A chunk attends to itself, and then to each earlier chunk into which its first segment reaches
// back. Each such pair is a block of blocks.h. So the device needs only the chunk at hand, one
// earlier chunk, and the next on its way.
#pragma once

#include <map>
#include <vector>

#include "ops/attention/attention.h"
#include "ops/attention/chunked_batch.h"
#include "tape/offloaded_tensor.h"

namespace megalith {

/// What one block's attention keeps of the chunks of one micro-batch.
class ChunkHistory {
 public:
  /// With a `host`, everything that it keeps is offloaded to host memory.
  ChunkHistory(Device& device, HostLink* host, bool expects_backward)
      : device_(device), host_(host), expects_backward_(expects_backward) {}

  /// Call it for the chunks in order. `own` is the chunk's attention to itself, and receives the
  /// result over all earlier chunks too. A recomputed chunk gets the result of its first run.
  void attend(const ChunkPlace& place, AttentionOperands& own);

  /// Call it for the chunks in reverse order, so that the gradients of the keys and values are
  /// complete. It writes the gradients, and frees the chunk.
  void attend_backward(const ChunkPlace& place, const AttentionBackward& own);

  /// A recurrent op's state is small, and stays on the device.
  Carry carry(const ChunkPlace& place, const Parameter* owner);

  /// As OffloadedTensor::settle().
  void settle();

 private:
  struct Entry {
    OffloadedTensor keys_values;
    OffloadedTensor out;
    OffloadedTensor lse;
    OffloadedTensor gradient;  // Of the keys and values, in fp32, from the later chunks so far.
  };

  void prefetch_keys(int64_t index);
  void merge_earlier(const ChunkPlace& place, const AttentionOperands& own);
  void add_earlier_gradients(const ChunkPlace& place, const AttentionBackward& own);

  /// Calls `body(entry, its visible rows, the pair's operands)` for each earlier chunk that this
  /// one sees, the nearest first.
  template <class Body>
  void for_earlier(const ChunkPlace& place, const AttentionOperands& own, const Body& body);

  Device& device_;
  HostLink* host_;
  bool expects_backward_;
  std::vector<Entry> entries_;
  std::map<const Parameter*, std::vector<std::shared_ptr<Value>>> states_;  // After each chunk.
};

/// The attention of one chunk.
class ChunkAttention final : public AttentionStrategy {
 public:
  ChunkAttention(std::shared_ptr<ChunkHistory> history, const ChunkPlace& place)
      : history_(std::move(history)), place_(place) {}

  void forward(Device& /*device*/, const AttentionSite& /*site*/,
               AttentionOperands& operands) override {
    history_->attend(place_, operands);
  }

  void backward(Device& /*device*/, const AttentionSite& /*site*/,
                const AttentionBackward& kernel) override {
    history_->attend_backward(place_, kernel);
  }

  Carry carry(const Parameter* owner) override { return history_->carry(place_, owner); }

 private:
  std::shared_ptr<ChunkHistory> history_;
  ChunkPlace place_;
};

}  // namespace megalith
