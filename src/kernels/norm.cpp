#include "kernels/norm.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void Norm::check() const {
  expect(is_real(x) && is_like(out, x) && spans(gain, x.type(), x) &&
             (!bias || is_like(bias, gain)) && is(statistics, kF32, {x.rows(), 2}),
         "Norm's operands agree");
}

void Norm::run(DryDevice& device) const { device.count_launch(bytes(x, out)); }

void NormBackward::check() const {
  expect(is_real(x) && is_like(out_gradient, x) && is_like(x_gradient.tensor, x) &&
             spans(gain, x.type(), x) && is(statistics, kF32, {x.rows(), 2}) &&
             spans(gain_gradient.tensor, kF32, x) &&
             (!bias_gradient.tensor || spans(bias_gradient.tensor, kF32, x)),
         "NormBackward's operands agree");
}

void NormBackward::run(DryDevice& device) const {
  device.count_launch(bytes(x, out_gradient, x_gradient));
}

}  // namespace megalith
