// An exponential moving average (EMA) of the master weights. It is fp32 whatever they are, and is
// sharded and offloaded as the optimizer's state is.
#pragma once

#include <span>
#include <vector>

#include "offload/offload_windows.h"

namespace megalith {

class WeightAverage {
 public:
  /// With a `decay` of 0 it holds nothing. `offload` is null unless the shards are offloaded.
  WeightAverage(Device& device, OffloadStore* offload, std::span<const Shard> shards, double decay);

  /// Sets the average to the weights.
  void restart() const;

  /// The average becomes decay * average + (1 - decay) * weights.
  void update() const;

  /// Appends its boxes, named `<parameter>.ema`.
  void list(Holding holding, std::vector<PlacedTensor>& out) const;
  int64_t bytes() const;

 private:
  using Visitor = std::function<void(Device&, const Tensor& weights, const Tensor& average)>;

  void visit(Access access, const Visitor& visitor) const;

  Device& device_;
  OffloadStore* offload_;
  float decay_;
  std::vector<ShardWithState> shards_;
};

}  // namespace megalith
