// Contiguous matrices of one shape that lie at one stride in a buffer, such as the weights of a
// rank's experts in their unit. What lies between them is neither read nor written.
#pragma once

#include "kernels/launch.h"

namespace megalith {

struct MatrixStack {
  Tensor flat;  ///< [1, elements], from the start of the first matrix. None for no stack.
  Shape shape;
  int64_t count = 0;
  int64_t stride = 0;  ///< Elements from one matrix to the next.

  explicit operator bool() const { return static_cast<bool>(flat); }

  /// No tensor if there is no stack.
  Tensor operator[](int64_t i) const { return flat ? flat.view(shape, i * stride) : Tensor(); }
};

/// As Destination.
struct StackDestination {
  MatrixStack stack;
  Write write = Write::kOverwrite;

  bool adds() const { return write == Write::kAdd; }
  Destination operator[](int64_t i) const { return {stack[i], write}; }
};

}  // namespace megalith
