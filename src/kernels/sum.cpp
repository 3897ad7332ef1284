#include "kernels/sum.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void SumColumns::check() const {
  expect(is_real(x) && spans(sums.tensor, kF32, x), "SumColumns writes one fp32 row");
}

void SumColumns::run(DryDevice& device) const { device.count_launch(bytes(x, sums)); }

void SumAll::check() const {
  expect(is(x, kF32, x.shape()) && is(total, kF64, {1, 1}), "SumAll adds fp32 to one fp64");
}

void SumAll::run(DryDevice& device) const { device.count_launch(bytes(x)); }

}  // namespace megalith
