#include "kernels/dispatch.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool holds_rows_of(const Tensor& rows, const Tensor& x) {
  return rows && (rows.rows() == 0 || is(rows, x.type(), {rows.rows(), x.columns()}));
}

bool joins(const Tensor& places, const Tensor& gates, const Tensor& x, const Tensor& rows) {
  return is_real(x) && holds_rows_of(rows, x) && is(places, kI64, {x.rows(), places.columns()}) &&
         (!gates || is(gates, kF32, places.shape()));
}

}  // namespace

void PlaceChoices::check() const {
  expect(is(choices, kI64, choices.shape()) && is_like(places, choices) && experts > 0,
         "PlaceChoices has a place for each choice");
  expect(!offsets || is(offsets, kI64, {experts + 1, 1}),
         "PlaceChoices has an offset for each expert, and one more");
}

void PlaceChoices::run(DryDevice& device) const { device.count_launch(bytes(choices, places)); }

void CombineRows::check() const {
  expect(joins(places, gates, out.tensor, rows), "CombineRows' operands agree");
}

void CombineRows::run(DryDevice& device) const { device.count_launch(bytes(rows, out)); }

void SpreadRows::check() const {
  expect(joins(places, gates, x, rows) &&
             (!gates || (holds_rows_of(combined, x) && is_like(gate_gradient, gates))),
         "SpreadRows' operands agree");
}

void SpreadRows::run(DryDevice& device) const { device.count_launch(bytes(x, rows, combined)); }

}  // namespace megalith
