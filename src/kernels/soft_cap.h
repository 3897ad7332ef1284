// Soft-capping, as in Gemma 2: x becomes cap * tanh(x / cap). Attention caps its scores itself, and
// CrossEntropy applies the derivative to its gradient.
#pragma once

#include <cmath>

#include "base/host_device.h"
#include "kernels/launch.h"

namespace megalith {

/// In place.
struct SoftCap {
  Tensor x;
  float cap = 0;

  MEGALITH_KERNEL;
};

/// The function for one number. Without a cap, it converts to false and must not be called.
class CapFunction {
 public:
  explicit CapFunction(float cap) : cap_(cap), inverse_(cap > 0 ? 1 / cap : 0) {}

  MEGALITH_HOST_DEVICE explicit operator bool() const { return cap_ > 0; }
  MEGALITH_HOST_DEVICE float operator()(float x) const { return cap_ * tanhf(x * inverse_); }

  /// From the function's result. It is 0 for a score that has since been masked.
  MEGALITH_HOST_DEVICE float derivative(float capped) const {
    const float tanh = capped * inverse_;
    return fmaxf(1 - tanh * tanh, 0.0F);
  }

 private:
  float cap_;
  float inverse_;
};

}  // namespace megalith
