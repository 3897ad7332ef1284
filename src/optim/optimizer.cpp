#include "optim/optimizer.h"

#include <cmath>

#include "kernels/sum.h"
#include "optim/lamb.h"
#include "optim/muon.h"

namespace megalith {
namespace {

UpdateScalars scalars_of(const OptimizerSettings& settings, const Update& update) {
  const auto correction = [&](double beta) {
    if (!settings.corrects_bias) return 1.0F;
    return static_cast<float>(1 / (1 - std::pow(beta, static_cast<double>(update.number))));
  };
  return {.learning_rate = static_cast<float>(update.learning_rate),
          .weight_decay = static_cast<float>(update.weight_decay),
          .first_correction = correction(settings.beta1),
          .second_correction = correction(settings.beta2),
          .loss_scale = static_cast<float>(update.loss_scale),
          .clip = static_cast<float>(settings.clip)};
}

}  // namespace

Optimizer::Optimizer(Device& device, Mesh& mesh, std::span<const Shard> shards,
                     const OptimizerSettings& settings)
    : device_(device),
      mesh_(mesh),
      shards_(shards),
      settings_(settings),
      scalars_(device.empty(DType::kU8, {1, sizeof(UpdateScalars)})) {
  for (const Shard& shard : shards) {
    const std::vector<Portion> more = make_portions(device, shard, settings.kind);
    portions_.insert(portions_.end(), more.begin(), more.end());
  }
}

void Optimizer::add_squared_norm(const Tensor& total) const {
  for (const Shard& shard : shards_) {
    for (const Tensor& part : shard.owned_parts(shard.gradient)) {
      launch(device_, SumAll{.x = part, .squares = true, .total = total});
    }
  }
}

void Optimizer::step(const Update& update, const Tensor& squared_norm) {
  const UpdateScalars scalars = scalars_of(settings_, update);
  device_.upload(&scalars, scalars_);
  const StepScalars shared{scalars_, squared_norm};
  for (const Portion& portion : portions_) update_each_element(portion, shared);
  if (settings_.kind == OptimizerKind::kLamb) {
    lamb_step(device_, mesh_, settings_, shared, portions_);
  } else if (settings_.kind == OptimizerKind::kMuon) {
    muon_step(device_, mesh_, settings_, shared, shards_, portions_);
  }
}

void Optimizer::update_each_element(const Portion& portion, const StepScalars& step) const {
  const UpdateOperands operands = portion.operands(step);
  const std::vector<Tensor>& state = portion.state;
  const auto epsilon = static_cast<float>(settings_.epsilon);
  switch (portion.rule) {
    case OptimizerKind::kAdam:
      return launch(device_, AdamUpdate{operands, state[0], state[1], settings_.beta1,
                                        settings_.beta2, epsilon, settings_.has_l2_decay});
    case OptimizerKind::kSgd:
      return launch(device_, SgdUpdate{operands, state[0], static_cast<float>(settings_.momentum)});
    case OptimizerKind::kLion:
      return launch(device_, LionUpdate{operands, state[0], settings_.beta1, settings_.beta2});
    case OptimizerKind::kAdagrad:
      return launch(device_, AdagradUpdate{operands, state[0], epsilon});
    case OptimizerKind::kLamb:
    case OptimizerKind::kMuon:
      return;  // They need whole tensors.
  }
}

std::vector<PlacedTensor> Optimizer::list_state(Holding holding) const {
  std::vector<PlacedTensor> tensors;
  for (const Portion& portion : portions_) {
    const std::vector<std::string_view> names = state_names(portion.rule);
    for (size_t i = 0; i < names.size(); ++i) {
      portion.shard.list(portion.state[i], names[i], holding, tensors);
    }
  }
  return tensors;
}

int64_t Optimizer::state_bytes() const {
  int64_t bytes = 0;
  for (const Portion& portion : portions_) {
    for (const Tensor& flat : portion.state) bytes += flat.bytes();
  }
  return bytes;
}

}  // namespace megalith
