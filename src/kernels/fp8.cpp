#include "kernels/fp8.h"

#include "base/error.h"
#include "base/fp8.h"
#include "base/integers.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

Shape transposed_in_fp8(Shape shape) { return {shape.columns, round_up(shape.rows, kFp8Multiple)}; }

}  // namespace

Fp8Matrix Fp8Matrix::empty(Device& device, DType type, Shape shape, Copies copies) {
  return {copies != kTransposed ? device.empty(type, shape) : Tensor(),
          copies != kValues ? device.empty(type, transposed_in_fp8(shape)) : Tensor(),
          device.empty(kF32, {1, 1})};
}

bool Fp8Matrix::has_shape(Shape shape) const {
  return is_fp8(type()) && shape.columns % kFp8Multiple == 0 && is(scale, kF32, {1, 1}) &&
         (!values || is(values, type(), shape)) &&
         (!transposed || is(transposed, type(), transposed_in_fp8(shape)));
}

void ToFp8::check() const {
  expect(is(x, kBF16, x.shape()) && out.has_shape(x.shape()), "ToFp8's operands agree");
}

void ToFp8::run(DryDevice& device) const {
  device.count_launch(bytes(x, x, out.values, out.transposed));
}

void SumFp8Columns::check() const {
  const auto [columns, rows] = x.transposed.shape();
  expect(x.without_values().has_shape({rows, columns}) && is(sums.tensor, kF32, {1, columns}),
         "SumFp8Columns has a sum for each column");
}

void SumFp8Columns::run(DryDevice& device) const { device.count_launch(bytes(x.transposed)); }

}  // namespace megalith
