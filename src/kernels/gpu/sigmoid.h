// The sigmoid and SiLU, and their derivatives.
#pragma once

#include "kernels/gpu/matrix.h"

namespace megalith::gpu {

__device__ inline Group sigmoid_of(const Group& x) {
  return map([](float value) { return 1 / (1 + expf(-value)); }, x);
}

__device__ inline Group sigmoid_derivative(const Group& x) {
  return sigmoid_of(x) * sigmoid_of(x * -1);
}

__device__ inline Group silu_of(const Group& x) { return x * sigmoid_of(x); }

__device__ inline Group silu_derivative(const Group& x) {
  return sigmoid_of(x) + x * sigmoid_derivative(x);
}

}  // namespace megalith::gpu
