#include "kernels/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sum.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/row_sums-inl.h"
#include "kernels/cpu/totals-inl.h"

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
  if (const auto exact = call.exactly()) return exact->run(device);
  const auto terms = [&](int64_t first, int64_t count) HWY_ATTR {
    return std::array{sum_run(Row(call.x, 0, first, count), call.squares)};
  };
  add_to_totals<1>(device, call.x.size(), call.total.data<double>(), terms);
}

void sum_magnitudes(CpuDevice& device, const SumMagnitudes& call) {
  const auto terms = [&](int64_t first, int64_t count) HWY_ATTR {
    const Row x(call.x, 0, first, count);
    Floats squares = splat(0);
    Floats magnitudes = splat(0);
    Floats roots = splat(0);
    Floats non_zeros = splat(0);
    Floats largest = splat(0);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats magnitude = hn::Abs(x.load(i));
      squares = hn::MulAdd(magnitude, magnitude, squares);
      magnitudes = magnitudes + magnitude;
      roots = roots + hn::Sqrt(magnitude);
      non_zeros = non_zeros + hn::IfThenZeroElse(hn::Eq(magnitude, splat(0)), splat(1));
      largest = hn::Max(largest, magnitude);
    }
    return std::array{sum_of(squares), sum_of(magnitudes), sum_of(roots), sum_of(non_zeros),
                      max_of(largest)};
  };
  add_to_totals<SumMagnitudes::kLargest>(device, call.x.size(), call.totals.data<double>(), terms);
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(SumColumns, sum_columns)
MEGALITH_DISPATCH(SumAll, sum_all)
MEGALITH_DISPATCH(SumMagnitudes, sum_magnitudes)

void MaxColumns::run(CpuDevice& /*device*/) const {
  auto* so_far = largest.data<float>();
  for (int64_t row = 0; row < x.rows(); ++row) {
    for (int64_t i = 0; i < x.columns(); ++i)
      so_far[i] = std::max(so_far[i], *x.data<float>(row, i));
  }
}

void SumTable::run(CpuDevice& /*device*/) const {
  auto* totals = sums.data<double>();
  std::fill_n(totals, sums.size(), 0.0);
  for (int64_t row = 0; row < table.rows(); ++row) {
    for (int64_t i = 0; i < sums.size(); ++i) totals[i] += *table.data<double>(row, i);
  }
}

}  // namespace megalith
#endif
