#include "kernels/exact_sum.h"

#include <atomic>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/exact_sum.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats term_of(Floats x, AddExactly::Terms terms) {
  using enum AddExactly::Terms;
  if (terms == kSquares) return x * x;
  if (terms == kValues) return x;
  return terms == kMagnitudes ? hn::Abs(x) : hn::Sqrt(hn::Abs(x));
}

void add_exactly(CpuDevice& device, const AddExactly& call) {
  constexpr int64_t kRun = AddExactly::kRun;
  const int64_t skew = call.first % kRun;
  const int64_t runs = divide_up(skew + call.x.size(), kRun);
  for_pieces(device, runs, kTaskElements / kRun, [&](int64_t first, int64_t count) HWY_ATTR {
    int64_t own[exact_sum::kWords] = {};
    for (int64_t run = first; run < first + count; ++run) {
      const int64_t start = std::max<int64_t>(run * kRun - skew, 0);
      const Row x(call.x, 0, start, std::min((run + 1) * kRun - skew, call.x.size()) - start);
      Floats sums = splat(0);
      for (int64_t i = 0; i < x.size(); i += kLanes) sums = sums + term_of(x.load(i), call.terms);
      exact_sum::add(sum_of(sums), own);
    }
    for (int i = 0; i < exact_sum::kWords; ++i) {
      if (own[i] != 0) std::atomic_ref(*call.total.data<int64_t>(0, i)) += own[i];
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(AddExactly, add_exactly)

void RoundExactSums::run(CpuDevice& /*device*/) const {
  for (int64_t i = 0; i < sums.rows(); ++i)
    *values.data<double>(0, i) = exact_sum::value(sums.data<int64_t>(i));
}

}  // namespace megalith
#endif
