#include "kernels/dropout.h"

#include "kernels/sum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dropout.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/dropout-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

constexpr int64_t kGroup = DropoutDraw::kGroup;
constexpr int64_t kRun = 256;

/// The draws of `count` features from `first` on, and perhaps of more, up to a whole run.
void draw_run(RandomStream stream, uint64_t sequence, int64_t position, int64_t first,
              int64_t count, uint16_t* draws) {
  const auto join = [](Longs low, Longs high) HWY_ATTR {
    return hn::Or(hn::And(low, hn::Set(kLongs, 0xffffffff)), hn::ShiftLeft<32>(high));
  };
  Longs groups = hn::Iota(kLongs, 0) + hn::Set(kLongs, position << 32 | first / kGroup);
  for (int64_t i = 0; i < count; i += kLongLanes * kGroup) {
    const auto [words] = random_lanes(stream, hn::Set(kLongs, sequence), groups);
    uint64_t halves[2 * kLongLanes];
    hn::StoreInterleaved2(join(words[0], words[1]), join(words[2], words[3]), kLongs, halves);
    std::memcpy(draws + i, halves, sizeof halves);
    groups += hn::Set(kLongs, kLongLanes);
  }
}

void dropout(CpuDevice& device, const Dropout& call) {
  const DropoutDraw draw(call.mask);
  for_rows(device, call.x.shape(), [&](int64_t token) HWY_ATTR {
    const auto* origin = call.mask.origins.data<int64_t>(token);
    const Row x(call.x, token);
    const Row residual(call.residual, token);
    const Row out(call.out, token);
    uint16_t draws[kRun];
    for (int64_t first = 0; first < x.size(); first += kRun) {
      const int64_t count = round_up(std::min(kRun, x.size() - first), kLanes);
      draw_run(call.mask.stream, draw.sequence(origin[0], 0), origin[1], first, count, draws);
      for (int64_t i = first; i < first + count; i += kLanes) {
        const Floats addend = residual ? residual.load(i) : splat(0);
        const Words drawn = hn::PromoteTo(kWords, hn::LoadU(kHalfWords, draws + i - first));
        out.store(i, hn::MulAdd(x.load(i), dropout_factors(draw, drawn), addend));
      }
    }
  });
  if (call.bias_gradient.tensor) SumColumns{call.out, call.bias_gradient}.run(device);
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Dropout, dropout)
}  // namespace megalith
#endif
