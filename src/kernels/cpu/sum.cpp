#include "kernels/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sum.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/row_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void sum_columns(CpuDevice& device, const SumColumns& call) {
  sum_over_rows(device, call.x.shape(), {call.sums}, [&](int64_t row, float* sums) HWY_ATTR {
    const Row x(call.x, row);
    for (int64_t i = 0; i < x.size(); i += kLanes) store(load(sums + i) + x.load(i), sums + i);
  });
}

/// Sums a short run in fp32, in four independent chains.
float sum_run(const Row& x, bool squares) {
  Floats chains[4] = {splat(0), splat(0), splat(0), splat(0)};
  for (int64_t i = 0; i < x.size(); i += 4 * kLanes) {
#pragma GCC unroll 4
    for (int64_t chain = 0; chain < 4; ++chain) {
      const Floats value = x.load(i + chain * kLanes);
      chains[chain] = hn::MulAdd(value, squares ? value : splat(1), chains[chain]);
    }
  }
  return sum_of((chains[0] + chains[1]) + (chains[2] + chains[3]));
}

void sum_all(CpuDevice& device, const SumAll& call) {
  constexpr int64_t kRun = 64 * kLanes;
  constexpr int64_t kMostParts = 256;
  const int64_t length = round_up(divide_up(call.x.size(), kMostParts), kTaskElements);
  double parts[kMostParts] = {};
  for_pieces(device, call.x.size(), length, [&](int64_t first, int64_t count) HWY_ATTR {
    double sum = 0;
    for (int64_t i = 0; i < count; i += kRun) {
      sum += sum_run(Row(call.x, 0, first + i, std::min(kRun, count - i)), call.squares);
    }
    parts[first / length] = sum;
  });
  for (const double part : parts) *call.total.data<double>() += part;
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(SumColumns, sum_columns)
MEGALITH_DISPATCH(SumAll, sum_all)
}  // namespace megalith
#endif
