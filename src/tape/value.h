// An activation, and the slot in which its gradient accumulates.
//
// The two are separate so that an op saves only what its backward pass reads: holding a slot keeps
// no activation alive.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "kernels/fp8.h"
#include "kernels/launch.h"

namespace megalith {

class GradientSlot {
 public:
  /// Where a kernel puts its term: a new tensor like `value` to overwrite, or the sum so far.
  Destination destination(Device& device, const Tensor& value) {
    return destination(device, value.type(), value.shape());
  }
  Destination destination(Device& device, DType type, Shape shape);

  /// Adds a finished term. The first one is kept as it is, without a copy.
  void give(Device& device, Tensor term);

  /// Empties the slot. There is no tensor if the value had no use.
  Tensor take() { return std::exchange(sum_, {}); }

 private:
  Tensor sum_;
};

using Slot = std::shared_ptr<GradientSlot>;

/// A [tokens, features] tensor in the compute type.
struct Value {
  Tensor tensor;
  Slot slot = std::make_shared<GradientSlot>();
  Fp8Matrix cast;  ///< In place of the tensor, where only a linear layer in FP8 will read it.

  /// What a linear layer keeps for its backward pass: of a cast, only the transposed copy.
  Value to_save() const { return {tensor, slot, cast.without_values()}; }
};

using Values = std::vector<Value>;

std::vector<Slot> slots_of(const Values& values);

/// The tensor itself if nothing else holds its storage, or else a copy: safe to change in place.
Tensor own(Device& device, Tensor tensor);

/// The destination's tensor, cleared unless it is to be added to. This is for kernels that write
/// only a part of a gradient.
Tensor zero_unless_adding(Device& device, const Destination& destination);

}  // namespace megalith
