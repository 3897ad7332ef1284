#include "kernels/merge_attention.h"

#include "kernels/cuda/grid.h"

namespace megalith {

using namespace gpu;

void MergeAttention::run(CudaDevice& device) const {
  auto* sums = out.data<float>();
  auto* logs = lse.data<float>();
  const auto* terms = other_out.data<float>();
  const auto* other_logs = other_log_sums.data<float>();
  const int64_t head_size = out.columns() / lse.columns();
  for_each_thread(device, out.size(), [=] __device__(int64_t i) {
    const float lead = logs[i / head_size] - other_logs[i / head_size];
    sums[i] = sums[i] / (1 + expf(-lead)) + terms[i] / (1 + expf(lead));
  });
  // Only when all have read the old ones.
  for_each_thread(device, lse.size(), [=] __device__(int64_t i) {
    logs[i] = fmaxf(logs[i], other_logs[i]) + log1pf(expf(-fabsf(logs[i] - other_logs[i])));
  });
}

}  // namespace megalith
