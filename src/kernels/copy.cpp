#include "kernels/copy.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void Fill::check() const {
  expect(is_real(out) || is(out, kI64, out.shape()), "Fill writes a compute type or int64");
}

void Fill::run(DryDevice& device) const { device.count_launch(bytes(out)); }

void FillNormal::check() const {
  expect(is_real_view(out) && first >= 0, "FillNormal writes a compute type");
}

void FillNormal::run(DryDevice& device) const { device.count_launch(bytes(out)); }

void Copy::check() const {
  if (is_view(from, kI64, from.shape()))
    return expect(is_view(to.tensor, kI64, from.shape()) && scale == 1, "Copy keeps integers");
  expect(is_real_view(from) && is_real_view(to.tensor) && from.shape() == to.tensor.shape(),
         "Copy keeps the shape");
}

void Copy::run(DryDevice& device) const { device.count_launch(bytes(from, to)); }

}  // namespace megalith
