// Attention runs in the vendor's library, and in our own kernels where that declines.
#include "kernels/attention.h"

#include "kernels/gpu/attention_tiles.h"
#include "kernels/gpu/grid.h"
#include "kernels/gpu/libraries.h"

namespace megalith {

using namespace gpu;

void Attention::run(GpuDevice& device) const {
  if (!try_library_attention(device, {operands}).empty()) attend_in_tiles(device, operands);
}

void AttentionBackward::run(GpuDevice& device) const {
  const std::string fallback = try_library_attention(device, *this);
  if (fallback.empty()) return;
  device.note_attention_fallback(fallback);
  attend_backward_in_tiles(device, *this);
}

void MergeAttention::run(GpuDevice& device) const {
  auto* sums = out.data<float>();
  auto* logs = lse.data<float>();
  const auto* terms = other_out.data<float>();
  const auto* other_logs = other_lse.data<float>();
  const int64_t head_size = out.columns() / lse.columns();
  for_each_thread(device, out.size(), [=] __device__(int64_t i) {
    const float lead = logs[i / head_size] - other_logs[i / head_size];
    sums[i] = sums[i] / (1 + expf(-lead)) + terms[i] / (1 + expf(lead));
  });
  // A second launch, since every thread of the first reads the old values.
  for_each_thread(device, lse.size(), [=] __device__(int64_t i) {
    logs[i] = fmaxf(logs[i], other_logs[i]) + log1pf(expf(-fabsf(logs[i] - other_logs[i])));
  });
}

}  // namespace megalith
