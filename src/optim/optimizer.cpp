#include "optim/optimizer.h"

#include <cmath>

#include "base/hash.h"
#include "kernels/bf16_adam.h"
#include "kernels/sum.h"
#include "kernels/update.h"
#include "optim/lamb.h"
#include "optim/muon.h"

namespace megalith {
namespace {

static_assert(Unit::kAlignment % AddExactly::kRun == 0, "no shard begins within a run");

UpdateScalars scalars_of(const OptimizerSettings& settings, const Update& update,
                         const UpdateRule& rule) {
  const auto correction = [&](double beta) {
    if (!settings.corrects_bias) return 1.0F;
    const auto number = static_cast<double>(update.number - rule.missed_updates);
    return static_cast<float>(1 / (1 - std::pow(beta, number)));
  };
  const double lr = rule.has_decoupled_lr ? update.decoupled_lr : update.learning_rate;
  return {.learning_rate = static_cast<float>(rule.lr_scale * lr),
          .weight_decay = static_cast<float>(rule.weight_decay.value_or(update.weight_decay)),
          .first_correction = correction(settings.beta1),
          .second_correction = correction(settings.beta2),
          .loss_scale = static_cast<float>(update.loss_scale),
          .clip = static_cast<float>(settings.clip),
          .number = static_cast<uint32_t>(update.number)};
}

std::map<UpdateRule, Tensor> allocate_scalars(Device& device, std::span<const Shard> shards) {
  std::map<UpdateRule, Tensor> scalars;
  for (const Shard& shard : shards) {
    Tensor& own = scalars[shard.unit->rule];
    if (!own) own = device.empty(DType::kU8, {1, sizeof(UpdateScalars)});
  }
  return scalars;
}

}  // namespace

Optimizer::Optimizer(Device& device, Mesh& mesh, std::vector<Shard> shards,
                     const OptimizerSettings& settings, OffloadStore* offload, uint64_t seed,
                     bool is_reproducible)
    : device_(device),
      mesh_(mesh),
      shards_(std::move(shards)),
      settings_(settings),
      seed_(seed),
      is_reproducible_(is_reproducible),
      scalars_(allocate_scalars(device, shards_)),
      groups_(device, offload, shards_, settings.kind),
      average_(device, offload, shards_, settings.ema_decay) {}

void Optimizer::add_squared_norm(const Tensor& total) const {
  const Tensor local_copy = groups_.to_update_device(total);
  const auto add = [&](const Shard& shard) {
    for (const Extent& part : shard.owned_parts()) {
      const Tensor x = shard.within(shard.gradient, part);
      if (is_reproducible_) {
        launch(groups_.update_device(),
               AddExactly{x, AddExactly::Terms::kSquares, local_copy, part.first});
      } else {
        launch(groups_.update_device(), SumAll{.x = x, .squares = true, .total = local_copy});
      }
    }
  };
  if (groups_.are_offloaded()) {
    groups_.visit({.gradient = Access::kRead}, [&](const ParamGroup& part) { add(part.shard); });
  } else {
    for (const Shard& shard : shards_) add(shard);
  }
  groups_.copy_back(local_copy, total);
}

bool Optimizer::is_finite(const Tensor& squared_norm) const {
  double value = 0;
  device_.download(squared_norm, &value);
  return std::isfinite(value);
}

void Optimizer::step(const Update& update, const Tensor& squared_norm) {
  // A skipped kernel would leave the staging buffers unwritten, and they would be copied back.
  if (groups_.are_offloaded() && !is_finite(squared_norm)) return;
  StepScalars shared{.squared_norm = groups_.to_update_device(squared_norm)};
  for (const auto& [rule, on_device] : scalars_) {
    const UpdateScalars scalars = scalars_of(settings_, update, rule);
    device_.upload(&scalars, on_device);
    shared.scalars[rule] = groups_.to_update_device(on_device);
  }
  if (settings_.kind == OptimizerKind::kLamb)
    return lamb_step(mesh_, settings_, shared, groups_, is_reproducible_);
  groups_.visit({.master = Access::kUpdate,
                 .gradient = Access::kRead,
                 .state = Access::kUpdate,
                 .rounds = true},
                [&](const ParamGroup& part) { update_each_element(part, shared); });
  if (settings_.kind == OptimizerKind::kMuon) {
    muon_step(device_, mesh_, settings_, shared, shards_, groups_);
  }
}

void Optimizer::update_each_element(const ParamGroup& group, const StepScalars& step) const {
  Device& update_device = groups_.update_device();
  const UpdateOperands operands = group.operands(step);
  const std::vector<Tensor>& state = group.state;
  const auto epsilon = static_cast<float>(settings_.epsilon * group.shard.unit->rule.epsilon_scale);
  switch (group.kind) {
    case OptimizerKind::kAdam:
      if (operands.master.type() == DType::kBF16) return update_in_bf16(group, step);
      return launch(update_device, AdamUpdate{operands, state[0], state[1], settings_.beta1,
                                              settings_.beta2, epsilon, settings_.has_l2_decay});
    case OptimizerKind::kSgd:
      return launch(update_device,
                    SgdUpdate{operands, state[0], static_cast<float>(settings_.momentum)});
    case OptimizerKind::kLion:
      return launch(update_device,
                    LionUpdate{operands, state[0], settings_.beta1, settings_.beta2});
    case OptimizerKind::kAdagrad:
      return launch(update_device, AdagradUpdate{operands, state[0], epsilon});
    case OptimizerKind::kLamb:
    case OptimizerKind::kMuon:
      return;  // They need whole tensors.
  }
}

void Optimizer::update_in_bf16(const ParamGroup& group, const StepScalars& step) const {
  const Shard& shard = group.shard;
  const UpdateRule& rule = shard.unit->rule;
  for (const ShardBox& box : shard.boxes(Holding::kHeld)) {
    launch(device_,
           Bf16AdamUpdate{.scalars = step.scalars.at(rule),
                          .squared_norm = step.squared_norm,
                          .gradient = box.within(shard.gradient),
                          .weights = box.within(shard.master),
                          .first_moment = box.within(group.state[0]),
                          .second_moment = box.within(group.state[1]),
                          .decays = box.spec->decays || rule.weight_decay.has_value(),
                          .beta1 = settings_.beta1,
                          .beta2 = settings_.beta2,
                          .epsilon = static_cast<float>(settings_.epsilon * rule.epsilon_scale),
                          .has_l2_decay = settings_.has_l2_decay,
                          .stream = random_stream(seed_, "rounding of " + box.spec->name),
                          .first = box.first(),
                          .row_step = box.row_step()});
  }
}

std::vector<PlacedTensor> Optimizer::list_state(Holding holding) const {
  std::vector<PlacedTensor> tensors;
  for (const ParamGroup& group : groups_.all()) {
    const std::vector<std::string_view> names = state_names(group.kind);
    for (size_t i = 0; i < names.size(); ++i) {
      group.shard.list(group.state[i], names[i], holding, tensors);
    }
  }
  average_.list(holding, tensors);
  return tensors;
}

int64_t Optimizer::state_bytes() const {
  int64_t bytes = average_.bytes();
  for (const ParamGroup& group : groups_.all()) {
    for (const Tensor& flat : group.state) bytes += flat.bytes();
  }
  return bytes;
}

}  // namespace megalith
