#include "kernels/bf16_adam.h"

#include "kernels/gpu/update_rule.h"

namespace megalith {

using namespace gpu;

void Bf16AdamUpdate::run(GpuDevice& device) const {
  const auto all_gradients = matrix<float>(gradient);
  const auto all_weights = matrix<Bf16>(weights);
  const auto all_means = matrix<Bf16>(first_moment);
  const auto all_squares = matrix<Bf16>(second_moment);
  const Bf16AdamRule rule(*this);
  const auto body = [=] __device__(const UpdateStep& step, int64_t row, int64_t column) {
    const Group g = all_gradients.load(row, column) * step.gradient_factor;
    Group p = all_weights.load(row, column);
    Group m = all_means.load(row, column);
    Group v = all_squares.load(row, column);
#pragma unroll
    for (int i = 0; i < kGroup; ++i)
      rule.apply(step.scalars, row, column + i, g[i], p[i], m[i], v[i]);
    all_weights.store(row, column, p);
    all_means.store(row, column, m);
    all_squares.store(row, column, v);
  };
  for_each_updated_group(device, StepSource(scalars, squared_norm), weights.shape(), body);
}

}  // namespace megalith
