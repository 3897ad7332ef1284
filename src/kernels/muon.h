// Muon's elementwise kernels, including those between the GEMMs of the Newton-Schulz iteration.
// MuonMomentum and MuonUpdate write nothing if the gradient norm is not finite.
#pragma once

#include "kernels/update.h"

namespace megalith {

/// m = momentum m + (1 - momentum) g. The direction is m, or with Nesterov momentum the same
/// formula applied once more.
struct MuonMomentum {
  UpdateOperands operands;
  Tensor first_moment;
  Tensor direction;  ///< [1, size], of any compute type.
  double momentum = 0;
  bool is_nesterov = false;

  MEGALITH_KERNEL;
};

/// x = x / (norm + kEpsilon), which leaves no singular value above 1.
struct DivideByNorm {
  static constexpr double kEpsilon = 1e-7;

  Tensor x;
  Tensor squared_norm;  ///< fp64 [1, 1]

  MEGALITH_KERNEL;
};

/// x = constant I + linear x + quadratic square
struct MatrixPolynomial {
  Tensor x;       ///< [n, n]
  Tensor square;  ///< fp32 [n, n]
  float constant = 0;
  float linear = 0;
  float quadratic = 0;

  MEGALITH_KERNEL;
};

/// p = p (1 - lr decay) - lr direction
struct MuonUpdate {
  UpdateOperands operands;
  Tensor direction;  ///< [1, size], of any compute type.

  MEGALITH_KERNEL;
};

}  // namespace megalith
