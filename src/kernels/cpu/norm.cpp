#include "kernels/norm.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/row_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

float mean_of(const Row& x) {
  Floats sum = splat(0);
  for (int64_t i = 0; i < x.size(); i += kLanes) sum += x.load(i);
  return sum_of(sum) / static_cast<float>(x.size());
}

float variance_of(const Row& x, float mean) {
  Floats sum = splat(0);
  for (int64_t i = 0; i < x.size(); i += kLanes) {
    const Floats centred = x.inside(i, x.load(i) - splat(mean), splat(0));
    sum = hn::MulAdd(centred, centred, sum);
  }
  return sum_of(sum) / static_cast<float>(x.size());
}

void norm(CpuDevice& device, const Norm& call) {
  for_rows(device, call.x.shape(), [&](int64_t token) HWY_ATTR {
    const Row x(call.x, token);
    const Row weight(call.weight, 0);
    const Row bias(call.bias, 0);
    const Row out(call.out, token);
    const float mean = call.kind == NormKind::kLayer ? mean_of(x) : 0;
    const float scale = 1 / std::sqrt(variance_of(x, mean) + call.epsilon);
    for (int64_t i = 0; i < x.size(); i += kLanes) {
      const Floats normed = (x.load(i) - splat(mean)) * splat(scale);
      const Floats factor = weight.load(i) + splat(call.weight_offset);
      out.store(i, hn::MulAdd(normed, factor, bias ? bias.load(i) : splat(0)));
    }
    *call.statistics.data<float>(token, 0) = mean;
    *call.statistics.data<float>(token, 1) = scale;
  });
}

// With n the normalized input and g the gradient times the weight:
// x's gradient = scale * (g - mean(g) - n * mean(g * n)), where RMSNorm has no mean(g).
void norm_backward(CpuDevice& device, const NormBackward& call) {
  const int64_t width = call.x.columns();
  const auto add_token = [&](int64_t token, float* weight_sums) HWY_ATTR {
    float* bias_sums = weight_sums + round_up(width, kLanes);
    const Row x(call.x, token);
    const Row weight(call.weight, 0);
    const Row out_gradient(call.out_gradient, token);
    const Row x_gradient(call.x_gradient.tensor, token);
    const Floats mean = splat(*call.statistics.data<float>(token, 0));
    const Floats scale = splat(*call.statistics.data<float>(token, 1));
    const Floats offset = splat(call.weight_offset);

    Floats g_sum = splat(0);
    Floats gn_sum = splat(0);
    for (int64_t i = 0; i < width; i += kLanes) {
      const Floats normed = (x.load(i) - mean) * scale;
      const Floats gradient = out_gradient.load(i);
      const Floats g = gradient * (weight.load(i) + offset);
      g_sum += g;
      gn_sum = hn::MulAdd(g, normed, gn_sum);
      store(hn::MulAdd(gradient, normed, load(weight_sums + i)), weight_sums + i);
      store(gradient + load(bias_sums + i), bias_sums + i);
    }

    const auto count = static_cast<float>(width);
    const Floats g_mean = splat(call.kind == NormKind::kLayer ? sum_of(g_sum) / count : 0);
    const Floats gn_mean = splat(sum_of(gn_sum) / count);
    for (int64_t i = 0; i < width; i += kLanes) {
      const Floats normed = (x.load(i) - mean) * scale;
      const Floats g = out_gradient.load(i) * (weight.load(i) + offset);
      x_gradient.store(i, scale * (g - g_mean - normed * gn_mean), call.x_gradient.write);
    }
  };
  sum_over_rows(device, call.x.shape(), {call.weight_gradient, call.bias_gradient}, add_token);
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(Norm, norm)
MEGALITH_DISPATCH(NormBackward, norm_backward)
}  // namespace megalith
#endif
