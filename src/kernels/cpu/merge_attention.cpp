// Beside the attention that made its operands this takes no time, so the compiler's vectors do.
#include "kernels/merge_attention.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/cpu_device.h"

namespace megalith {

void MergeAttention::run(CpuDevice& device) const {
  const int64_t head_size = out.columns() / lse.columns();
  device.run_tasks(out.rows(), 0, [&](int64_t query, float* /*scratch*/) {
    for (int64_t head = 0; head < lse.columns(); ++head) {
      float& log_sum = *lse.data<float>(query, head);
      const float other = *other_log_sums.data<float>(query, head);
      const float share = 1 / (1 + std::exp(other - log_sum));
      const float other_share = 1 / (1 + std::exp(log_sum - other));
      auto* sums = out.data<float>(query, head * head_size);
      const auto* terms = other_out.data<float>(query, head * head_size);
      for (int64_t i = 0; i < head_size; ++i) sums[i] = share * sums[i] + other_share * terms[i];
      log_sum = std::max(log_sum, other) + std::log1p(std::exp(-std::abs(log_sum - other)));
    }
  });
}

}  // namespace megalith
