// Adam with weights and moments in bf16 only. Most updates are smaller than the spacing of bf16
// numbers, so the results use stochastic rounding, which is unbiased.
#pragma once

#include <cmath>
#include <cstring>

#include "base/random.h"
#include "kernels/update.h"

namespace megalith {

/// Rounds to one of the two neighbouring bf16 numbers, with a probability proportional to its
/// closeness, if the low 16 bits of `draw` are uniform. Exact values, infinities and NaN are
/// unchanged.
MEGALITH_HOST_DEVICE inline float round_stochastically(float value, uint32_t draw) {
  constexpr uint32_t kExponent = 0x7f800000;
  constexpr uint32_t kLowBits = 0xffff;
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  if ((bits & kExponent) == kExponent) return value;
  bits = (bits + (draw & kLowBits)) & ~kLowBits;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

/// AdamUpdate's formula on one box of a parameter. Element (i, j) is number
/// `first + i * row_step + j` of its global tensor. Its rounding is a function of that number, the
/// stream and the update's number, so it is the same in any box and on any rank.
struct Bf16AdamUpdate {
  Tensor scalars;  ///< These two as in UpdateOperands.
  Tensor squared_norm;
  Tensor gradient;  ///< fp32
  Tensor weights;   ///< These three are bf16, of the gradient's shape.
  Tensor first_moment;
  Tensor second_moment;
  bool decays = false;
  double beta1 = 0;
  double beta2 = 0;
  float epsilon = 0;
  bool has_l2_decay = false;
  RandomStream stream;
  int64_t first = 0;
  int64_t row_step = 0;

  MEGALITH_KERNEL;
};

/// The update of one element, shared by all devices.
class Bf16AdamRule {
 public:
  explicit Bf16AdamRule(const Bf16AdamUpdate& call)
      : beta1_(static_cast<float>(call.beta1)),
        one_minus_beta1_(static_cast<float>(1 - call.beta1)),
        beta2_(static_cast<float>(call.beta2)),
        one_minus_beta2_(static_cast<float>(1 - call.beta2)),
        epsilon_(call.epsilon),
        has_l2_decay_(call.decays && call.has_l2_decay),
        has_decoupled_decay_(call.decays && !call.has_l2_decay),
        stream_(call.stream),
        first_(call.first),
        row_step_(call.row_step) {}

  /// `gradient` is already unscaled and clipped. The last three arguments end as exact bf16 values.
  MEGALITH_HOST_DEVICE void apply(const UpdateScalars& scalars, int64_t row, int64_t column,
                                  float gradient, float& weight, float& mean,
                                  float& mean_square) const {
    const float lr = scalars.learning_rate;
    const float g = has_l2_decay_ ? gradient + scalars.weight_decay * weight : gradient;
    const float m = beta1_ * mean + one_minus_beta1_ * g;
    const float v = beta2_ * mean_square + one_minus_beta2_ * (g * g);
    const float denominator = sqrtf(v * scalars.second_correction) + epsilon_;
    const float decayed_weight =
        has_decoupled_decay_ ? weight * (1 - lr * scalars.weight_decay) : weight;
    const RandomBits bits = random_bits(stream_, scalars.number, first_ + row * row_step_ + column);
    weight = round_stochastically(decayed_weight - lr * scalars.first_correction * m / denominator,
                                  bits.words[0]);
    mean = round_stochastically(m, bits.words[1]);
    mean_square = round_stochastically(v, bits.words[2]);
  }

 private:
  float beta1_;
  float one_minus_beta1_;
  float beta2_;
  float one_minus_beta2_;
  float epsilon_;
  bool has_l2_decay_;
  bool has_decoupled_decay_;
  RandomStream stream_;
  int64_t first_;
  int64_t row_step_;
};

}  // namespace megalith
