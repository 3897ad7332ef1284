#include "kernels/copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/copy.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

void fill(CpuDevice& device, const Fill& call) {
  for_pieces(
      device, call.out.size(), 4 * kTaskElements, [&](int64_t first, int64_t count) HWY_ATTR {
        if (call.out.type() == DType::kI64) {
          std::fill_n(call.out.data<int64_t>(0, first), count, static_cast<int64_t>(call.value));
          return;
        }
        const Row out(call.out, 0, first, count);
        for (int64_t i = 0; i < count; i += kLanes) out.store(i, splat(call.value));
      });
}

void fill_normal(CpuDevice& device, const FillNormal& call) {
  for_runs(device, call.out.shape(), [&](int64_t row, int64_t first, int64_t count) HWY_ATTR {
    float out[kTaskElements];
    FourNormals normals{};
    for (int64_t i = 0, number = call.first + row * call.row_step + first; i < count;
         ++i, ++number) {
      if (i == 0 || number % 4 == 0) normals = random_normals(call.stream, number / 4);
      out[i] = call.stddev * normals.values[number % 4];
    }
    narrow(out, call.out.data(row, first), call.out.type(), count);
  });
}

void copy_integers(CpuDevice& device, const Copy& call) {
  const bool adds = call.to.adds();
  for_runs(device, call.from.shape(), [&](int64_t row, int64_t first, int64_t count) HWY_ATTR {
    const int64_t* from = call.from.data<int64_t>(row, first);
    auto* to = call.to.tensor.data<int64_t>(row, first);
    for (int64_t i = 0; i < count; ++i) to[i] = (adds ? to[i] : 0) + from[i];
  });
}

void copy(CpuDevice& device, const Copy& call) {
  if (call.from.type() == DType::kI64) return copy_integers(device, call);
  for_runs(device, call.from.shape(), [&](int64_t row, int64_t first, int64_t count) HWY_ATTR {
    const Row from(call.from, row, first, count);
    const Row to(call.to.tensor, row, first, count);
    const Floats scale = splat(call.scale);
    for (int64_t i = 0; i < count; i += kLanes) {
      // Even a factor of 1 would turn subnormal numbers into zeros.
      to.store(i, call.scale == 1 ? from.load(i) : from.load(i) * scale, call.to.write);
    }
  });
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Fill, fill)
MEGALITH_DISPATCH(FillNormal, fill_normal)
MEGALITH_DISPATCH(Copy, copy)
}  // namespace megalith
#endif
