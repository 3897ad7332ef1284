#include "kernels/fixed_point.h"

#include "kernels/gpu/grid.h"

namespace megalith {

// The threads that raise a flag all write the same value.
void ToFixedPoint::run(GpuDevice& device) const {
  const float* floats = from.data<float>();
  auto* integers = to.tensor.data<int64_t>();
  auto* overflow_flag = overflow.data<int64_t>();
  auto* non_finite_flag = non_finite.data<int64_t>();
  const float factor = scale;
  const float bound = limit;
  const bool adds = to.adds();
  gpu::for_each_thread(device, from.size(), [=] __device__(int64_t i) {
    const float value = floats[i];
    const bool fits = fabsf(value * factor) < bound;
    if (!fits) *overflow_flag = 1;
    if (!(fabsf(value) < INFINITY)) *non_finite_flag = 1;
    integers[i] = (adds ? integers[i] : 0) + static_cast<int64_t>(fits ? rintf(value * factor) : 0);
  });
}

void FromFixedPoint::run(GpuDevice& device) const {
  const int64_t* integers = from.data<int64_t>();
  auto* floats = to.data<float>();
  const float unit = 1 / scale;
  gpu::for_each_thread(device, from.size(), [=] __device__(int64_t i) {
    floats[i] = static_cast<float>(integers[i]) * unit;
  });
}

}  // namespace megalith
