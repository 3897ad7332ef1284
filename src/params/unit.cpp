#include "params/unit.h"

#include <utility>

#include "base/integers.h"
#include "comm/mesh.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

bool is_expert_parallel(const Mesh& mesh, const Unit& unit) {
  return unit.holds_experts && mesh.experts.size() > 1;
}

}  // namespace

Tensor flat_zeros(Device& device, DType type, int64_t size) {
  Tensor flat = device.empty(type, {1, size});
  launch(device, Fill{.out = flat});
  return flat;
}

Parameter* Unit::add(ParameterSpec spec) {
  int64_t& group_size = spec.decays ? decayed_size_ : undecayed_size_;
  Parameter& parameter = parameters_.emplace_back(*this, std::move(spec), group_size);
  group_size += round_up(parameter.spec().placement.local.size(), kAlignment);
  return &parameter;
}

void Unit::accept_gradients(Device& device, int64_t size) {
  device_ = &device;
  gradient_size_ = size;
}

const Tensor& Unit::gradient() {
  if (!gradient_) gradient_ = flat_zeros(*device_, DType::kF32, gradient_size_);
  return gradient_;
}

Tensor Unit::finish_gradient(bool keep) {
  Tensor sum = gradient();
  for (Parameter& parameter : parameters_) {
    if (!std::exchange(parameter.has_gradient_, false)) {
      launch(*device_, Fill{.out = parameter.within(sum)});
    }
  }
  if (!keep) gradient_ = {};
  return sum;
}

Group& shard_group_of(Mesh& mesh, const Unit& unit) {
  if (is_expert_parallel(mesh, unit))
    return mesh.is_hybrid ? mesh.expert_hybrid.shards : mesh.expert_replicas;
  return mesh.is_hybrid ? mesh.hybrid.shards : mesh.replicas;
}

Group& shard_copies_of(Mesh& mesh, const Unit& unit) {
  return (is_expert_parallel(mesh, unit) ? mesh.expert_hybrid : mesh.hybrid).copies;
}

}  // namespace megalith
