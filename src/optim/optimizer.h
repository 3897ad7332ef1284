// Turns the gradients of a step into new weights, without waiting for the host: the device itself
// clips by the gradient norm, and leaves everything alone if that is not finite.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "comm/mesh.h"
#include "kernels/update.h"
#include "params/shard.h"

namespace megalith {

enum class OptimizerKind { kAdamW, kSgd };

struct OptimizerSettings {
  OptimizerKind kind = OptimizerKind::kAdamW;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double momentum = 0.9;
  double weight_decay = 0.01;
  double clip = 1;  ///< The limit of the gradient norm; 0 for none.
};

/// The fp32 buffers that an optimizer keeps beside the weights, as the endings of their names.
std::vector<std::string_view> state_names(OptimizerKind kind);

struct Update {
  int64_t number = 1;  ///< Among those that were applied, from 1.
  double learning_rate = 0;
  double loss_scale = 1;  ///< By which the gradients are too large.
};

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
