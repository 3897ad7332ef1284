// AVX2 has no conversions between floats and int64, and memory is the limit anyway, so the loops
// are scalar. They are still compiled for each instruction set, where rounding is one instruction.
#include "kernels/fixed_point.h"

#include <atomic>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/fixed_point.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void to_fixed_point(CpuDevice& device, const ToFixedPoint& call) {
  for_pieces(device, call.from.size(), kTaskElements, [&](int64_t first, int64_t count) HWY_ATTR {
    const float* from = call.from.data<float>(0, first);
    auto* to = call.to.tensor.data<int64_t>(0, first);
    const float scale = call.scale;
    const float limit = call.limit;
    const bool adds = call.to.adds();
    bool overflows = false;
    bool is_finite = true;
    for (int64_t i = 0; i < count; ++i) {
      float scaled = from[i] * scale;
      if (HWY_UNLIKELY(!(std::abs(scaled) < limit))) {
        overflows = true;
        is_finite = is_finite && std::isfinite(from[i]);
        scaled = 0;
      }
      to[i] = (adds ? to[i] : 0) + static_cast<int64_t>(rintf(scaled));
    }
    if (overflows) std::atomic_ref(*call.overflow.data<int64_t>()) = 1;
    if (!is_finite) std::atomic_ref(*call.non_finite.data<int64_t>()) = 1;
  });
}

void from_fixed_point(CpuDevice& device, const FromFixedPoint& call) {
  for_pieces(device, call.from.size(), kTaskElements, [&](int64_t first, int64_t count) HWY_ATTR {
    const int64_t* from = call.from.data<int64_t>(0, first);
    auto* to = call.to.data<float>(0, first);
    const float unit = 1 / call.scale;
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(from[i]) * unit;
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(ToFixedPoint, to_fixed_point)
MEGALITH_DISPATCH(FromFixedPoint, from_fixed_point)
}  // namespace megalith
#endif
