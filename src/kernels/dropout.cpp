#include "kernels/dropout.h"

#include "base/error.h"
#include "kernels/operands.h"
#include "kernels/sum.h"

namespace megalith {

using namespace operand_rules;

bool DropoutMask::fits(const Tensor& x) const {
  return !*this || (probability < 1 && is(origins, kI64, {x.rows(), 2}));
}

void Dropout::check() const {
  expect(
      is_real(x) && is_like(out, x) && (!residual || is_like(residual, x)) && mask && mask.fits(x),
      "Dropout's operands agree");
  expect(!bias_gradient.tensor || spans(bias_gradient.tensor, kF32, x),
         "Dropout sums into one fp32 row");
}

void Dropout::run(DryDevice& device) const {
  device.count_launch(bytes(x, residual, out));
  if (bias_gradient.tensor && device.kind() == DeviceKind::kCpu)
    SumColumns{out, bias_gradient}.run(device);
}

}  // namespace megalith
