// Fetches the weights of a schedule's layers ahead of their use, from one task to the next too.
//
// A group's weights are on their way while the group before it runs. Only a block is sure to take
// long enough to hide that, so weights stay if they are needed again before another block has run:
// the last block's and the head's for the backward pass, and the embedding's and the first block's
// for the next micro-batch.
#pragma once

#include <span>
#include <vector>

#include "pipeline/partition.h"
#include "pipeline/schedule.h"

namespace megalith {

class WeightPrefetcher {
 public:
  WeightPrefetcher(Weights& weights, const StagePart& part, std::span<const Task> tasks);

  /// Starts fetching for the next group, if that has not started yet.
  void prefetch();

  /// Call these two around each group of each forward and backward task.
  void acquire();
  void release();

 private:
  bool is_needed_soon(const Unit* unit) const;

  Weights& weights_;
  std::vector<const LayerGroup*> groups_;  // In the order in which they run.
  size_t next_ = 0;
};

}  // namespace megalith
