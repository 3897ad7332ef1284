#include "kernels/bf16_adam.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/integers.h"
#include "device/cpu/cpu_device.h"

namespace megalith {

void Bf16AdamUpdate::run(CpuDevice& device) const {
  const double total = *squared_norm.data<double>();
  if (!std::isfinite(total)) return;
  UpdateScalars step;
  std::memcpy(&step, scalars.data(), sizeof step);
  const float factor = step.gradient_factor(total);
  const Bf16AdamRule rule(*this);
  const std::array state = {&weights, &first_moment, &second_moment};

  constexpr int64_t kRun = 2048;
  const int64_t runs = divide_up(weights.columns(), kRun);
  device.run_tasks(weights.rows() * runs, 0, [&](int64_t task, float*) {
    const int64_t row = task / runs;
    const int64_t start = task % runs * kRun;
    const int64_t count = std::min(kRun, weights.columns() - start);
    float values[3][kRun];
    for (int i = 0; i < 3; ++i) widen(state[i]->data(row, start), DType::kBF16, values[i], count);
    const float* stored = gradient.data<float>(row, start);
    for (int64_t j = 0; j < count; ++j) {
      rule.apply(step, row, start + j, stored[j] * factor, values[0][j], values[1][j],
                 values[2][j]);
    }
    for (int i = 0; i < 3; ++i) narrow(values[i], state[i]->data(row, start), DType::kBF16, count);
  });
}

}  // namespace megalith
