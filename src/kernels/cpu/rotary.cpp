#include "kernels/rotary.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rotary.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void apply_rope(CpuDevice& device, const ApplyRope& call) {
  const int64_t pairs = call.table.columns() / 2;
  for_rows(device, call.x.shape(), [&](int64_t token) HWY_ATTR {
    const int64_t position = *call.positions.data<int64_t>(token);
    const Row cosines(call.table, position, 0, pairs);
    const Row sines(call.table, position, pairs, pairs);
    for (int64_t i = 0; i < pairs; i += kLanes) {
      const Floats cosine = cosines.load(i);
      const Floats sine = call.inverse ? hn::Neg(sines.load(i)) : sines.load(i);
      for (int64_t head = 0; head < call.x.columns(); head += call.head_size) {
        const Row first(call.x, token, head, pairs);
        const Row second(call.x, token, head + pairs, pairs);
        const Floats u = first.load(i);
        const Floats v = second.load(i);
        first.store(i, hn::NegMulAdd(v, sine, u * cosine));
        second.store(i, hn::MulAdd(u, sine, v * cosine));
      }
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(ApplyRope, apply_rope)
}  // namespace megalith
#endif
