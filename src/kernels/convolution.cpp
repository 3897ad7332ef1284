#include "kernels/convolution.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void ConvolutionOperands::check() const {
  expect(is_real(x) && is_view(weight, x.type(), {weight.rows(), x.columns()}),
         "a convolution has weights for each channel");
  expect(segments.count() > 0 && segments.host_offsets->back() == x.rows(),
         "a convolution's segments cover its tokens");
}

void CausalConvolution::check() const {
  operands.check();
  expect(is_like(out, operands.x), "CausalConvolution's operands agree");
}

void CausalConvolution::run(DryDevice& device) const {
  device.count_launch(bytes(operands.x, out));
}

void CausalConvolutionBackward::check() const {
  operands.check();
  expect(is_like(out_gradient, operands.x) && is_like(x_gradient, operands.x) &&
             (!weight_gradient.tensor ||
              is_view(weight_gradient.tensor, kF32, operands.weight.shape())),
         "CausalConvolutionBackward's operands agree");
}

// A pass through SiLU, one for x's gradient, and one for each tap's.
void CausalConvolutionBackward::run(DryDevice& device) const {
  device.count_launch(bytes(operands.x, out_gradient, out_gradient));
  device.count_launch(bytes(out_gradient, x_gradient));
  for (int64_t tap = 0; tap < weight_gradient.tensor.rows(); ++tap)
    device.count_launch(bytes(operands.x, out_gradient));
}

}  // namespace megalith
