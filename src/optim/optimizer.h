// The optimizer step. It does not synchronize with the host: the device itself clips by the
// gradient norm, and skips the update if that norm is not finite. An offloaded optimizer waits for
// the norm, and then runs the same kernels on the host.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "comm/mesh.h"
#include "optim/param_groups.h"
#include "optim/statistics.h"
#include "optim/weight_average.h"

namespace megalith {

class Optimizer {
 public:
  /// Keeps a reference to `offload`, which Muon does not support. The state has the type of the
  /// master weights. Only Adam takes bf16 ones; `seed` drives their stochastic rounding. With
  /// `is_reproducible`, no norm depends on how the units are sharded.
  Optimizer(Device& device, Mesh& mesh, std::vector<Shard> shards,
            const OptimizerSettings& settings, OffloadStore* offload = nullptr, uint64_t seed = 0,
            bool is_reproducible = false);

  /// Adds the squares of the gradients that this rank owns to an fp64 total, or if it is
  /// reproducible to an exact sum.
  void add_squared_norm(const Tensor& total) const;

  /// `squared_norm` is the sum of those totals over all ranks, which call this together.
  void step(const Update& update, const Tensor& squared_norm);

  /// step() leaves it alone, but its tensors count as state.
  const WeightAverage& average() const { return average_; }

  void observe_updates(UpdateObserver observer) { groups_.observe_updates(std::move(observer)); }

  std::vector<PlacedTensor> list_state(Holding holding) const;
  int64_t state_bytes() const;
  Device& device() const { return device_; }

  /// Call it on all ranks, after step() and before the next pass. It waits for the device.
  ModelStatistics statistics(bool with_state) const {
    return measure_model(mesh_, groups_, with_state, is_reproducible_);
  }

 private:
  bool is_finite(const Tensor& squared_norm) const;
  void update_each_element(const ParamGroup& group, const StepScalars& step) const;
  void update_in_bf16(const ParamGroup& group, const StepScalars& step) const;

  Device& device_;
  Mesh& mesh_;
  std::vector<Shard> shards_;
  OptimizerSettings settings_;
  uint64_t seed_;
  bool is_reproducible_;
  std::map<UpdateRule, Tensor> scalars_;
  ParamGroups groups_;
  WeightAverage average_;
};

}  // namespace megalith
