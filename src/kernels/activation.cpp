#include "kernels/activation.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

namespace {

bool activates(Activation kind, const Tensor& x, const Tensor& out) {
  return is_real(out) && is(x, out.type(), {out.rows(), out.columns() * inputs_per_output(kind)});
}

}  // namespace

void Activate::check() const { expect(activates(kind, x, out), "Activate's widths agree"); }

void Activate::run(DryDevice& device) const { device.count_launch(bytes(x, out)); }

void ActivateBackward::check() const {
  expect(activates(kind, x_then_gradient, gradient_then_out), "ActivateBackward's widths agree");
}

void ActivateBackward::run(DryDevice& device) const {
  device.count_launch(2 * bytes(x_then_gradient, gradient_then_out));
}

}  // namespace megalith
