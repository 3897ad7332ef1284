// The non-linearity of an MLP.
#pragma once

#include "kernels/launch.h"

namespace megalith {

enum class Activation { kGeluTanh, kGeluErf, kSquaredRelu, kSwiglu };

/// SwiGLU reads two values for each that it writes: silu(first half) * (second half).
constexpr int64_t inputs_per_output(Activation kind) { return kind == Activation::kSwiglu ? 2 : 1; }

struct Activate {
  Activation kind = Activation::kGeluTanh;
  Tensor x;    ///< [tokens, width * inputs_per_output(kind)]
  Tensor out;  ///< [tokens, width]

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// Works in place, and rebuilds the forward result on the way so that nobody need keep it.
struct ActivateBackward {
  Activation kind = Activation::kGeluTanh;
  Tensor x_then_gradient;    ///< Holds x, and is left holding x's gradient.
  Tensor gradient_then_out;  ///< Holds out's gradient, and is left holding out.

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

}  // namespace megalith
