#include "kernels/soft_cap.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/soft_cap.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/soft_cap-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void soft_cap(CpuDevice& device, const SoftCap& call) {
  for_runs(device, call.x.shape(), [&](int64_t row, int64_t first, int64_t count) HWY_ATTR {
    const Row x(call.x, row, first, count);
    for (int64_t i = 0; i < count; i += kLanes) x.store(i, soft_capped(x.load(i), call.cap));
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(SoftCap, soft_cap)
}  // namespace megalith
#endif
