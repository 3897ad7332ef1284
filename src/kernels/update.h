// Optimizer steps. One pass over a flat buffer unscales and clips the gradient, updates the state
// and the fp32 master weights, and rounds the weights to the compute type. If the gradient norm is
// not finite, the pass changes nothing. The buffers may be any range of a shard's.
#pragma once

#include <cmath>

#include "base/host_device.h"
#include "kernels/launch.h"

namespace megalith {

/// The values that change with each step. They are in device memory, so that a step's launches
/// never vary.
struct UpdateScalars {
  float learning_rate = 0;
  float weight_decay = 0;
  float first_correction = 1;   ///< Adam's 1 / (1 - beta1^t).
  float second_correction = 1;  ///< Adam's 1 / (1 - beta2^t).
  float loss_scale = 1;         ///< The factor that the stored gradients carry.
  float clip = 0;               ///< The maximum gradient norm; 0 for no clipping.
  uint32_t number = 0;          ///< The update's number, which seeds stochastic rounding.

  /// The factor that unscales and clips the gradients, given the finite sum of their squares.
  MEGALITH_HOST_DEVICE float gradient_factor(double squared_norm) const {
    const double norm = sqrt(squared_norm) / loss_scale;
    const double clipping = clip > 0 ? fmin(1.0, clip / (norm + 1e-6)) : 1.0;
    return static_cast<float>(clipping / loss_scale);
  }
};

/// What all optimizers share. The buffers are [1, size].
struct UpdateOperands {
  Tensor scalars;       ///< uint8 [1, sizeof(UpdateScalars)]
  Tensor squared_norm;  ///< fp64 [1, 1]
  Tensor gradient;
  Tensor master;
  Tensor rounded;       ///< The 16-bit copy of the weights; none in an fp32 run.
  int64_t decayed = 0;  ///< Weight decay applies to this many leading elements.

  void check() const;
  double bytes_moved() const;
};

/// m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2;
/// p = p (1 - lr decay) - lr m first_correction / (sqrt(v second_correction) + epsilon)
struct AdamUpdate {
  UpdateOperands operands;
  Tensor first_moment;
  Tensor second_moment;
  double beta1 = 0;  ///< Doubles, since 1 - beta must be taken before rounding.
  double beta2 = 0;
  float epsilon = 0;
  bool has_l2_decay = false;  ///< decay p is added to g first, and p does not shrink.

  MEGALITH_KERNEL;
};

/// b = momentum b + g + decay p;  p = p - lr b
struct SgdUpdate {
  UpdateOperands operands;
  Tensor velocity;
  float momentum = 0;

  MEGALITH_KERNEL;
};

/// p = p (1 - lr decay) - lr sign(beta1 m + (1 - beta1) g);  m = beta2 m + (1 - beta2) g
/// The sign of 0 is 0, so that what never gets a gradient only decays.
struct LionUpdate {
  UpdateOperands operands;
  Tensor first_moment;
  double beta1 = 0;
  double beta2 = 0;

  MEGALITH_KERNEL;
};

/// h = g + decay p;  v = v + h^2;  p = p - lr h / (sqrt(v) + epsilon)
struct AdagradUpdate {
  UpdateOperands operands;
  Tensor second_moment;
  float epsilon = 0;

  MEGALITH_KERNEL;
};

}  // namespace megalith
