// LAMB as DeepSpeed defines it, in two passes over a range of one tensor. Between them the ranks
// sum the tensor's norms. Like every update, both do nothing if the gradient norm is not finite.
#pragma once

#include "kernels/update.h"

namespace megalith {

/// The direction is u = m / (sqrt(v) + epsilon) + decay p. Each pass recomputes it, which costs no
/// more memory traffic than storing it.
struct LambOperands {
  UpdateOperands update;
  Tensor first_moment;
  Tensor second_moment;
  float epsilon = 0;
  bool has_epsilon_inside_root = false;

  void check() const;
};

/// m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2
struct LambMoments {
  LambOperands operands;
  double beta1 = 0;
  double beta2 = 0;
  Tensor squared_norms;  ///< Optional fp64 [1, 2]; the squares of p and of u are added to it.
  Tensor direction;      ///< Optional, like the weights; it receives u.

  MEGALITH_KERNEL;
};

struct TrustLimits {
  float lower = 0;
  float upper = 0;

  /// The factor on u: the bias-corrected learning rate times the trust ratio |p| / |u|.
  MEGALITH_HOST_DEVICE float step(const UpdateScalars& scalars, const double* squared_norms) const {
    const bool has_ratio = squared_norms[0] > 0 && squared_norms[1] > 0;
    const float ratio =
        has_ratio ? sqrtf(static_cast<float>(squared_norms[0] / squared_norms[1])) : 0;
    const float trust = has_ratio ? fminf(fmaxf(ratio, lower), upper) : 1;
    return trust * scalars.learning_rate * scalars.first_correction /
           sqrtf(scalars.second_correction);
  }
};

/// p = p - step u
struct LambUpdate {
  LambOperands operands;
  Tensor squared_norms;  ///< Of the whole tensor.
  TrustLimits limits;

  MEGALITH_KERNEL;
};

}  // namespace megalith
