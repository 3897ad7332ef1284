#include "kernels/dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dropout.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void dropout(CpuDevice& device, const Dropout& call) {
  constexpr int64_t kRun = 256;
  const DropoutDraw draw(call.mask);
  for_rows(device, call.x.shape(), [&](int64_t token) HWY_ATTR {
    const auto* origin = call.mask.origins.data<int64_t>(token);
    const Row x(call.x, token);
    const Row residual(call.residual, token);
    const Row out(call.out, token);
    float factors[kRun];
    for (int64_t first = 0; first < x.size(); first += kRun) {
      const int64_t count = round_up(std::min(kRun, x.size() - first), kLanes);
      for (int64_t i = 0; i < count; i += DropoutDraw::kGroup) {
        draw.factors(origin[0], origin[1], 0, (first + i) / DropoutDraw::kGroup, factors + i);
      }
      for (int64_t i = first; i < first + count; i += kLanes) {
        const Floats addend = residual ? residual.load(i) : splat(0);
        out.store(i, hn::MulAdd(x.load(i), load(factors + i - first), addend));
      }
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Dropout, dropout)
}  // namespace megalith
#endif
