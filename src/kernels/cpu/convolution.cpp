#include "kernels/convolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convolution.cpp"
#include "kernels/cpu/targets.h"

#include <hwy/foreach_target.h>

#include "kernels/cpu/row_sums-inl.h"
#include "kernels/cpu/sigmoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace megalith::HWY_NAMESPACE {
namespace {

/// For each vector of each token, calls `finish(token, column, sum)` with the weighted sum of x's
/// rows up to the token, or if it `looks_ahead` of those from the token on.
template <class Finish>
void convolve(CpuDevice& device, const ConvolutionOperands& operands, const Tensor& x,
              bool looks_ahead, const Finish& finish) {
  const SegmentFinder segments(operands.segments);
  const int64_t last_tap = operands.weight.rows() - 1;
  for_rows(device, x.shape(), [&](int64_t token) HWY_ATTR {
    const int64_t reach = std::min(
        last_tap, looks_ahead ? segments.tokens_after(token) : segments.tokens_before(token));
    for (int64_t i = 0; i < x.columns(); i += kLanes) {
      Floats sum = splat(0);
      for (int64_t lag = 0; lag <= reach; ++lag) {
        sum = hn::MulAdd(Row(operands.weight, last_tap - lag).load(i),
                         Row(x, looks_ahead ? token + lag : token - lag).load(i), sum);
      }
      finish(token, i, sum);
    }
  });
}

void convolution(CpuDevice& device, const CausalConvolution& call) {
  convolve(device, call.operands, call.operands.x, /*looks_ahead=*/false,
           [&](int64_t token, int64_t i, Floats sum)
               HWY_ATTR { Row(call.out, token).store(i, silu_at(sum).value); });
}

void convolution_backward(CpuDevice& device, const CausalConvolutionBackward& call) {
  const ConvolutionOperands& operands = call.operands;
  convolve(device, operands, operands.x, /*looks_ahead=*/false,
           [&](int64_t token, int64_t i, Floats sum) HWY_ATTR {
             const Row gradient(call.out_gradient, token);
             gradient.store(i, gradient.load(i) * silu_at(sum).derivative);
           });
  convolve(device, operands, call.out_gradient, /*looks_ahead=*/true,
           [&](int64_t token, int64_t i, Floats sum)
               HWY_ATTR { Row(call.x_gradient, token).store(i, sum); });

  const SegmentFinder segments(operands.segments);
  const Destination& sums = call.weight_gradient;
  for (int64_t tap = 0; tap < sums.tensor.rows(); ++tap) {
    const int64_t lag = sums.tensor.rows() - 1 - tap;
    const auto add_token = [&](int64_t token, float* to) HWY_ATTR {
      if (segments.tokens_before(token) < lag) return;
      const Row x(operands.x, token - lag);
      const Row gradient(call.out_gradient, token);
      for (int64_t i = 0; i < x.size(); i += kLanes)
        store(hn::MulAdd(x.load(i), gradient.load(i), load(to + i)), to + i);
    };
    const Destination row{sums.tensor.row_range(tap, 1), sums.write};
    sum_over_rows(device, operands.x.shape(), {row}, add_token);
  }
}

}  // namespace
}  // namespace megalith::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace megalith {
MEGALITH_DISPATCH(CausalConvolution, convolution)
MEGALITH_DISPATCH(CausalConvolutionBackward, convolution_backward)
}  // namespace megalith
#endif
