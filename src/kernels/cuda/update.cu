#include "kernels/update.h"

#include <cfloat>

#include "kernels/cuda/grid.h"

namespace megalith {
namespace {

using namespace gpu;

// A rule is given a group of weights, their unscaled and clipped gradients, and their weight decay.
// It brings its own state up to date, and returns the new weights.

struct AdamRule {
  Matrix<float> first_moment;
  Matrix<float> second_moment;
  float beta1, one_minus_beta1;
  float beta2, one_minus_beta2;
  float epsilon;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& gradient, const Group& decay) const {
    const Group first = first_moment.load(0, at) * beta1 + gradient * one_minus_beta1;
    const Group second = second_moment.load(0, at) * beta2 + gradient * gradient * one_minus_beta2;
    first_moment.store(0, at, first);
    second_moment.store(0, at, second);
    const float rate = scalars.learning_rate;
    const auto step = [&](float weight, float own_decay, float mean, float square) {
      const float spread = sqrtf(square * scalars.second_correction) + epsilon;
      return weight * (1 - rate * own_decay) - rate * scalars.first_correction * mean / spread;
    };
    return map(step, weights, decay, first, second);
  }
};

struct SgdRule {
  Matrix<float> velocity;
  float momentum;

  __device__ Group operator()(const UpdateScalars& scalars, int64_t at, const Group& weights,
                              const Group& gradient, const Group& decay) const {
    const Group step = velocity.load(0, at) * momentum + gradient + decay * weights;
    velocity.store(0, at, step);
    return weights - step * scalars.learning_rate;
  }
};

template <class Rounded, class Rule>
void update(CudaDevice& device, const UpdateOperands& operands, const Rule& rule) {
  const auto* stored_scalars = operands.scalars.data<UpdateScalars>();
  const auto* squared_norm = operands.squared_norm.data<double>();
  const auto gradient = matrix<float>(operands.gradient);
  const auto master = matrix<float>(operands.master);
  const auto rounded = matrix<Rounded>(operands.rounded);
  const int64_t decayed = operands.decayed;
  for_each_group(device, operands.master.shape(), [=] __device__(int64_t, int64_t at) {
    const bool is_finite = *squared_norm <= DBL_MAX;
    if (!is_finite) return;
    const UpdateScalars scalars = *stored_scalars;
    Group decay;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) decay[i] = at + i < decayed ? scalars.weight_decay : 0;
    const Group clipped = gradient.load(0, at) * scalars.gradient_factor(*squared_norm);
    const Group weights = rule(scalars, at, master.load(0, at), clipped, decay);
    master.store(0, at, weights);
    if (rounded) rounded.store(0, at, weights);
  });
}

template <class Rule>
void apply(CudaDevice& device, const UpdateOperands& operands, const Rule& rule) {
  if (operands.rounded.type() == DType::kF16) return update<__half>(device, operands, rule);
  update<__nv_bfloat16>(device, operands, rule);  // Or none.
}

}  // namespace

void AdamUpdate::run(CudaDevice& device) const {
  apply(device, operands,
        AdamRule{matrix<float>(first_moment), matrix<float>(second_moment),
                 static_cast<float>(beta1), static_cast<float>(1 - beta1),
                 static_cast<float>(beta2), static_cast<float>(1 - beta2), epsilon});
}

void SgdUpdate::run(CudaDevice& device) const {
  apply(device, operands, SgdRule{matrix<float>(velocity), momentum});
}

}  // namespace megalith
