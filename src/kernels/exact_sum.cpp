#include "kernels/exact_sum.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void AddExactly::check() const {
  expect(is_real(x) && is(total, kI64, {1, exact_sum::kWords}) && first >= 0,
         "AddExactly adds to one exact sum");
}

void AddExactly::run(DryDevice& device) const { device.count_launch(bytes(x)); }

void RoundExactSums::check() const {
  expect(is(sums, kI64, {sums.rows(), exact_sum::kWords}) && is(values, kF64, {1, sums.rows()}),
         "RoundExactSums writes one fp64 for each sum");
}

void RoundExactSums::run(DryDevice& device) const { device.count_launch(bytes(sums, values)); }

}  // namespace megalith
