#include "kernels/dispatch.h"

#include <span>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dispatch.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

Floats gate_of(const Tensor& gates, int64_t token, int64_t choice) {
  return splat(gates ? *gates.data<float>(token, choice) : 1);
}

void unpermute_tokens(CpuDevice& device, const UnpermuteTokens& call) {
  constexpr int64_t kRun = 1024;
  for_rows(device, call.out.tensor.shape(), [&](int64_t token) HWY_ATTR {
    const Row out(call.out.tensor, token);
    float sums[kRun];
    for (int64_t first = 0; first < out.size(); first += kRun) {
      const int64_t count = std::min(kRun, out.size() - first);
      std::fill_n(sums, round_up(count, kLanes), 0.0F);
      for (int64_t j = 0; j < call.row_map.columns(); ++j) {
        const int64_t row_index = *call.row_map.data<int64_t>(token, j);
        if (row_index == kDropped) continue;
        const Row row(call.rows, row_index, first, count);
        const Floats gate = gate_of(call.gates, token, j);
        for (int64_t i = 0; i < count; i += kLanes)
          store(hn::MulAdd(gate, row.load(i), load(sums + i)), sums + i);
      }
      for (int64_t i = 0; i < count; i += kLanes)
        out.store(first + i, load(sums + i), call.out.write);
    }
  });
}

void permute_tokens(CpuDevice& device, const PermuteTokens& call) {
  for_rows(device, call.x.shape(), [&](int64_t token) HWY_ATTR {
    const Row x(call.x, token);
    for (int64_t j = 0; j < call.row_map.columns(); ++j) {
      const int64_t row_index = *call.row_map.data<int64_t>(token, j);
      if (call.gates) {
        *call.gate_gradient.data<float>(token, j) =
            row_index == kDropped ? 0 : dot(x, Row(call.combined, row_index));
      }
      if (row_index == kDropped) continue;
      const Row row(call.rows, row_index);
      const Floats gate = gate_of(call.gates, token, j);
      for (int64_t i = 0; i < x.size(); i += kLanes) row.store(i, gate * x.load(i));
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {

MEGALITH_DISPATCH(UnpermuteTokens, unpermute_tokens)
MEGALITH_DISPATCH(PermuteTokens, permute_tokens)

// A counting sort.
void AssignExpertRows::run(CpuDevice& device) const {
  const std::span chosen(choices.data<int64_t>(), choices.size());
  auto* next = static_cast<int64_t*>(device.workspace((experts + 1) * size_of(DType::kI64)));
  std::fill_n(next, experts + 1, rows_per_expert);
  for (const int64_t expert : chosen) {
    if (rows_per_expert == 0 && expert != kDropped) ++next[expert];
  }
  for (int64_t expert = 0, first = 0; expert <= experts; ++expert) {
    const int64_t count = std::exchange(next[expert], first);
    first += count;
  }
  if (offsets) std::copy_n(next, experts + 1, offsets.data<int64_t>());
  auto* row_index = row_map.data<int64_t>();
  for (const int64_t expert : chosen) *row_index++ = expert == kDropped ? kDropped : next[expert]++;
}

}  // namespace megalith
#endif
