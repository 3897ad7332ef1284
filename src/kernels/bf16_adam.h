// Adam on weights and moments that are kept in bf16 alone. Most steps are smaller than the gaps
// between bf16 numbers, so each result is rounded up or down at random, and is right on average.
#pragma once

#include <cstring>

#include "base/random.h"
#include "kernels/update.h"

namespace megalith {

/// One of the two bf16 numbers around `value`, each as likely as it is near, if the low 16 bits of
/// `draw` are uniform. What bf16 holds exactly stays, and so do infinities and NaN.
MEGALITH_HOST_DEVICE inline float round_stochastically(float value, uint32_t draw) {
  constexpr uint32_t kExponent = 0x7f800000;
  constexpr uint32_t kDropped = 0xffff;
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  if ((bits & kExponent) == kExponent) return value;
  bits = (bits + (draw & kDropped)) & ~kDropped;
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

  void check() const;
  void run(CpuDevice& device) const;
  void run(CudaDevice& device) const;
  void run(DryDevice& device) const;
};

/// What every device does with one element.
class Bf16AdamRule {
 public:
  explicit Bf16AdamRule(const Bf16AdamUpdate& call)
      : first_kept_(static_cast<float>(call.beta1)),
        first_taken_(static_cast<float>(1 - call.beta1)),
        second_kept_(static_cast<float>(call.beta2)),
        second_taken_(static_cast<float>(1 - call.beta2)),
        epsilon_(call.epsilon),
        pulls_(call.decays && call.has_l2_decay),
        shrinks_(call.decays && !call.has_l2_decay),
        stream_(call.stream),
        first_(call.first),
        row_step_(call.row_step) {}

  /// `gradient` is unscaled and clipped. The last three end as numbers that bf16 holds exactly.
  MEGALITH_HOST_DEVICE void apply(const UpdateScalars& scalars, int64_t row, int64_t column,
                                  float gradient, float& weight, float& mean,
                                  float& mean_square) const {
    const float rate = scalars.learning_rate;
    const float g = pulls_ ? gradient + scalars.weight_decay * weight : gradient;
    const float m = first_kept_ * mean + first_taken_ * g;
    const float v = second_kept_ * mean_square + second_taken_ * (g * g);
    const float spread = sqrtf(v * scalars.second_correction) + epsilon_;
    const float shrunk = shrinks_ ? weight * (1 - rate * scalars.weight_decay) : weight;
    const RandomBits bits = random_bits(stream_, scalars.number, first_ + row * row_step_ + column);
    weight =
        round_stochastically(shrunk - rate * scalars.first_correction * m / spread, bits.words[0]);
    mean = round_stochastically(m, bits.words[1]);
    mean_square = round_stochastically(v, bits.words[2]);
  }

 private:
  float first_kept_;
  float first_taken_;
  float second_kept_;
  float second_taken_;
  float epsilon_;
  bool pulls_;
  bool shrinks_;
  RandomStream stream_;
  int64_t first_;
  int64_t row_step_;
};

}  // namespace megalith
