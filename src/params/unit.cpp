#include "params/unit.h"

#include <utility>

#include "base/integers.h"
#include "comm/mesh.h"
#include "kernels/copy.h"

namespace megalith {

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

Group& replicas_of(Mesh& mesh, const Unit& unit) {
  return unit.holds_experts && mesh.experts.size() > 1 ? mesh.expert_replicas : mesh.replicas;
}

}  // namespace megalith
