#include "kernels/fixed_point.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void ToFixedPoint::check() const {
  expect(spans(from, kF32, from) && spans(to.tensor, kI64, from) && limit <= 0x1p63F &&
             is(overflow, kI64, {1, 1}) && is(non_finite, kI64, {1, 1}),
         "ToFixedPoint turns a row of fp32 into int64, and has two flags");
}

void ToFixedPoint::run(DryDevice& device) const { device.count_launch(bytes(from, to)); }

void FromFixedPoint::check() const {
  expect(spans(from, kI64, from) && spans(to, kF32, from),
         "FromFixedPoint turns a row of int64 into fp32");
}

void FromFixedPoint::run(DryDevice& device) const { device.count_launch(bytes(from, to)); }

}  // namespace megalith
