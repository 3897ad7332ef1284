#include "kernels/dispatch.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool holds_rows_of(const Tensor& rows, const Tensor& x) {
  return rows && (rows.rows() == 0 || is(rows, x.type(), {rows.rows(), x.columns()}));
}

bool joins(const Tensor& row_map, const Tensor& gates, const Tensor& x, const Tensor& rows) {
  return is_real(x) && holds_rows_of(rows, x) && is(row_map, kI64, {x.rows(), row_map.columns()}) &&
         (!gates || is(gates, kF32, row_map.shape()));
}

}  // namespace

void AssignExpertRows::check() const {
  expect(is(choices, kI64, choices.shape()) && is_like(row_map, choices) && experts > 0,
         "AssignExpertRows has a row for each choice");
  expect(!offsets || is(offsets, kI64, {experts + 1, 1}),
         "AssignExpertRows has an offset for each expert, and one more");
}

void AssignExpertRows::run(DryDevice& device) const {
  device.count_launch(bytes(choices, row_map));
}

void UnpermuteTokens::check() const {
  expect(joins(row_map, gates, out.tensor, rows), "UnpermuteTokens' operands agree");
}

void UnpermuteTokens::run(DryDevice& device) const { device.count_launch(bytes(rows, out)); }

void PermuteTokens::check() const {
  expect(joins(row_map, gates, x, rows) &&
             (!gates || (holds_rows_of(combined, x) && is_like(gate_gradient, gates))),
         "PermuteTokens' operands agree");
}

void PermuteTokens::run(DryDevice& device) const { device.count_launch(bytes(x, rows, combined)); }

}  // namespace megalith
