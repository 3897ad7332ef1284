#include "kernels/sum.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void SumColumns::check() const {
  expect(is_real(x) && spans(sums.tensor, kF32, x), "SumColumns writes one fp32 row");
}

void SumColumns::run(DryDevice& device) const { device.count_launch(bytes(x, sums)); }

void MaxColumns::check() const {
  expect(is(x, kF32, x.shape()) && spans(largest, kF32, x), "MaxColumns raises one fp32 row");
}

void MaxColumns::run(DryDevice& device) const { device.count_launch(bytes(x)); }

std::optional<AddExactly> SumAll::exactly() const {
  if (total.type() != kI64) return std::nullopt;
  return AddExactly{x, squares ? AddExactly::Terms::kSquares : AddExactly::Terms::kValues, total};
}

void SumAll::check() const {
  if (const auto exact = exactly()) return exact->check();
  expect(is_real(x) && is(total, kF64, {1, 1}), "SumAll adds to one fp64");
}

void SumAll::run(DryDevice& device) const { device.count_launch(bytes(x)); }

void SumMagnitudes::check() const {
  expect(is_real(x) && is(totals, kF64, {1, kTotals}), "SumMagnitudes adds to a row of fp64");
}

void SumMagnitudes::run(DryDevice& device) const { device.count_launch(bytes(x)); }

void SumTable::check() const {
  expect(is(table, kF64, table.shape()) && spans(sums, kF64, table),
         "SumTable writes one fp64 row");
}

void SumTable::run(DryDevice& device) const { device.count_launch(bytes(table, sums)); }

}  // namespace megalith
