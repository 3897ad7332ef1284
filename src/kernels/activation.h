// The non-linearity of an MLP.
#pragma once

#include "kernels/fp8.h"
#include "kernels/launch.h"

namespace megalith {

enum class Activation { kGeluTanh, kGeluErf, kSquaredRelu, kSwiglu, kRelu, kGeglu, kTanh };

/// A gated activation reads two values for each that it writes: f(first half) * (second half). In
/// SwiGLU f is SiLU, and in GeGLU it is the tanh form of GELU.
constexpr int64_t inputs_per_output(Activation kind) {
  return kind == Activation::kSwiglu || kind == Activation::kGeglu ? 2 : 1;
}

/// The shape of the output for this input.
inline Shape activated_shape(Activation kind, const Tensor& x) {
  return {x.rows(), x.columns() / inputs_per_output(kind)};
}

struct ActivationForward {
  Activation kind = Activation::kGeluTanh;
  Tensor x;    ///< [tokens, width * inputs_per_output(kind)]
  Tensor out;  ///< [tokens, width]

  MEGALITH_KERNEL;
};

/// Works in place, and recomputes the forward result so that it need not be saved.
struct ActivationBackward {
  Activation kind = Activation::kGeluTanh;
  Tensor x_then_gradient;    ///< Holds x, and is left holding x's gradient.
  Tensor gradient_then_out;  ///< Holds out's gradient, and is left holding out.
  /// Optional: the SumColumns of x's gradient, for the bias of the layer that made x.
  Destination bias_gradient;

  MEGALITH_KERNEL;
};

struct ActivationToFp8 {
  Activation kind = Activation::kGeluTanh;
  Tensor x;  ///< bf16
  Fp8Matrix out;

  MEGALITH_KERNEL;
};

/// Does not recompute the forward result, and leaves `x` and `out_gradient` undefined.
struct ActivationBackwardToFp8 {
  Activation kind = Activation::kGeluTanh;
  Tensor x;  ///< bf16
  Tensor out_gradient;
  Fp8Matrix x_gradient;

  MEGALITH_KERNEL;
};

}  // namespace megalith
