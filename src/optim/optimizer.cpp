#include "optim/optimizer.h"

#include <cmath>

#include "base/error.h"
#include "kernels/sum.h"

namespace megalith {

Optimizer::Optimizer(Device& device, Mesh& /*mesh*/, std::span<const Shard> shards,
                     const OptimizerSettings& settings)
    : device_(device),
      shards_(shards),
      settings_(settings),
      scalars_(device.empty(DType::kU8, {1, sizeof(UpdateScalars)})) {
  for (const Shard& shard : shards) {
    for (Tensor& buffer : state_.emplace_back(state_names(settings.kind).size())) {
      buffer = flat_zeros(device, DType::kF32, shard.held.count);
    }
  }
}

void Optimizer::add_squared_norm(const Tensor& total) const {
  for (const Shard& shard : shards_) {
    for (const Tensor& part : shard.owned_gradients()) {
      launch(device_, SumAll{.x = part, .squares = true, .total = total});
    }
  }
}

void Optimizer::step(const Update& update, const Tensor& squared_norm) {
  const auto correction = [&](double beta) {
    if (!settings_.corrects_bias) return 1.0F;
    return static_cast<float>(1 / (1 - std::pow(beta, static_cast<double>(update.number))));
  };
  const UpdateScalars scalars{.learning_rate = static_cast<float>(update.learning_rate),
                              .weight_decay = static_cast<float>(update.weight_decay),
                              .first_correction = correction(settings_.beta1),
                              .second_correction = correction(settings_.beta2),
                              .loss_scale = static_cast<float>(update.loss_scale),
                              .clip = static_cast<float>(settings_.clip)};
  device_.upload(&scalars, scalars_);
  for (size_t i = 0; i < state_.size(); ++i) {
    const Shard& shard = shards_[i];
    apply({.scalars = scalars_,
           .squared_norm = squared_norm,
           .gradient = shard.gradient,
           .master = shard.master,
           .rounded = shard.rounded,
           .decayed = shard.decayed()},
          state_[i]);
  }
}

void Optimizer::apply(const UpdateOperands& operands, const std::vector<Tensor>& state) const {
  switch (settings_.kind) {
    case OptimizerKind::kAdam:
      return launch(device_, AdamUpdate{.operands = operands,
                                        .first_moment = state[0],
                                        .second_moment = state[1],
                                        .beta1 = settings_.beta1,
                                        .beta2 = settings_.beta2,
                                        .epsilon = static_cast<float>(settings_.epsilon)});
    case OptimizerKind::kSgd:
      return launch(device_, SgdUpdate{.operands = operands,
                                       .velocity = state[0],
                                       .momentum = static_cast<float>(settings_.momentum)});
    default:
      fail("this optimizer is not built");
  }
}

std::vector<PlacedTensor> Optimizer::list_state(Holding holding) const {
  const std::vector<std::string_view> names = state_names(settings_.kind);
  std::vector<PlacedTensor> tensors;
  for (size_t i = 0; i < state_.size(); ++i) {
    for (size_t j = 0; j < names.size(); ++j) {
      shards_[i].list(state_[i][j], names[j], holding, tensors);
    }
  }
  return tensors;
}

}  // namespace megalith
