#include "tape/value.h"

#include "kernels/copy.h"

namespace megalith {

Destination GradientSlot::destination(Device& device, DType type, Shape shape) {
  if (!sum_) {
    sum_ = device.empty(type, shape);
    return {sum_, Write::kOverwrite};
  }
  sum_ = own(device, take());
  return {sum_, Write::kAdd};
}

void GradientSlot::give(Device& device, Tensor term) {
  if (sum_) {
    launch(device, Copy{.from = term, .to = destination(device, term)});
  } else {
    sum_ = std::move(term);
  }
}

std::vector<Slot> slots_of(const Values& values) {
  std::vector<Slot> slots;
  slots.reserve(values.size());
  for (const Value& value : values) slots.push_back(value.slot);
  return slots;
}

Tensor own(Device& device, Tensor tensor) {
  device.run_postponed();  // Its steps may hold the tensor.
  if (tensor.is_sole_owner()) return tensor;
  Tensor copy = device.empty_like(tensor);
  launch(device, Copy{.from = tensor, .to = {copy}});
  return copy;
}

Tensor zero_unless_adding(Device& device, const Destination& destination) {
  if (!destination.adds()) launch(device, Fill{.out = destination.tensor});
  return destination.tensor;
}

}  // namespace megalith
