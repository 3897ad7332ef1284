#include "kernels/bf16_adam.h"

#include "kernels/cuda/update_rule.h"

namespace megalith {

using namespace gpu;

void Bf16AdamUpdate::run(CudaDevice& device) const {
  const ClippedGradient clipped(
      {.scalars = scalars, .squared_norm = squared_norm, .gradient = gradient});
  const auto all_weights = matrix<__nv_bfloat16>(weights);
  const auto all_means = matrix<__nv_bfloat16>(first_moment);
  const auto all_squares = matrix<__nv_bfloat16>(second_moment);
  const Bf16AdamRule rule(*this);
  for_each_group(device, weights.shape(), [=] __device__(int64_t row, int64_t column) {
    if (!clipped.is_finite()) return;
    const UpdateScalars step = *clipped.scalars;
    const Group g = clipped.load(column, row);
    Group p = all_weights.load(row, column);
    Group m = all_means.load(row, column);
    Group v = all_squares.load(row, column);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) rule.apply(step, row, column + i, g[i], p[i], m[i], v[i]);
    all_weights.store(row, column, p);
    all_means.store(row, column, m);
    all_squares.store(row, column, v);
  });
}

}  // namespace megalith
