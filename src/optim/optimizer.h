// Turns the gradients of a step into new weights, without waiting for the host: the device itself
// clips by the gradient norm, and leaves everything alone if that is not finite.
#pragma once

#include <span>
#include <vector>

#include "comm/mesh.h"
#include "kernels/update.h"
#include "optim/optimizer_settings.h"
#include "params/shard.h"

namespace megalith {

class Optimizer {
 public:
  /// It refers to the shards.
  Optimizer(Device& device, Mesh& mesh, std::span<const Shard> shards,
            const OptimizerSettings& settings);

  /// Adds the squares of the gradients that this rank owns to an fp64 total.
  void add_squared_norm(const Tensor& total) const;

  /// `squared_norm` is the sum of those totals over all ranks.
  void step(const Update& update, const Tensor& squared_norm);

  std::vector<PlacedTensor> list_state(Holding holding) const;

 private:
  void apply(const UpdateOperands& operands, const std::vector<Tensor>& state) const;

  Device& device_;
  std::span<const Shard> shards_;
  OptimizerSettings settings_;
  Tensor scalars_;
  std::vector<std::vector<Tensor>> state_;  // By shard, then as in state_names().
};

}  // namespace megalith
