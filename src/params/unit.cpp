#include "params/unit.h"

#include <utility>

#include "base/hash.h"
#include "base/integers.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

constexpr int64_t kAlignment = 128;  // In elements: 256 bytes of a 16-bit type.

Tensor flat_zeros(Device& device, DType type, int64_t size) {
  Tensor flat = device.empty(type, {1, size});
  launch(device, Fill{.out = flat});
  return flat;
}

}  // namespace

Parameter* Unit::add(ParameterSpec spec) {
  int64_t& group_size = spec.decays ? decayed_size_ : undecayed_size_;
  Parameter& parameter = parameters_.emplace_back(std::move(spec));
  parameter.offset_ = group_size;  // Within its group, until allocate().
  group_size += round_up(parameter.spec().placement.local.size(), kAlignment);
  return &parameter;
}

void Unit::allocate(Device& device, DType type, Purpose purpose) {
  const bool trains = purpose == Purpose::kTraining;
  master_ = flat_zeros(device, trains ? DType::kF32 : type, size());
  if (master_.type() != type) rounded_ = flat_zeros(device, type, size());
  if (trains) gradient_ = zeros(device);
  for (Parameter& parameter : parameters_) {
    if (!parameter.spec().decays) parameter.offset_ += decayed_size_;
    parameter.value_ = parameter.within(rounded_ ? rounded_ : master_);
    if (trains) parameter.gradient_ = parameter.within(gradient_);
  }
}

Tensor Unit::zeros(Device& device) const { return flat_zeros(device, DType::kF32, size()); }

void Unit::initialise(Device& device, uint64_t seed) {
  for (const Parameter& parameter : parameters_) {
    const auto& [name, placement, start, decays] = parameter.spec();
    for (const Piece& piece : placement.pieces) {
      const Tensor out = parameter.within(master_).slice(piece.local);
      if (start.deviation == 0) {
        launch(device, Fill{.out = out, .value = start.constant});
        continue;
      }
      const int64_t row_step = placement.global.columns;
      launch(device, FillNormal{.out = out,
                                .stream = random_stream(seed, name),
                                .first = piece.global.row * row_step + piece.global.column,
                                .row_step = row_step,
                                .deviation = start.deviation});
    }
  }
  round_weights(device);
}

void Unit::round_weights(Device& device) const {
  if (rounded_) launch(device, Copy{.from = master_, .to = {rounded_}});
}

void Unit::finish_gradients(Device& device) {
  for (Parameter& parameter : parameters_) {
    if (!std::exchange(parameter.has_gradient_, false)) {
      launch(device, Fill{.out = parameter.gradient_});
    }
  }
}

void Unit::list(const Tensor& flat, std::string_view suffix, std::vector<PlacedTensor>& out) const {
  for (const Parameter& parameter : parameters_) {
    const ParameterSpec& spec = parameter.spec();
    out.push_back({spec.name + std::string(suffix), spec.placement, parameter.within(flat)});
  }
}

}  // namespace megalith
