#include "kernels/gate.h"

#include "base/error.h"
#include "kernels/operands.h"

namespace megalith {

using namespace operand_rules;

void Gate::check() const {
  expect(is_real(x) && is_like(gate, x) && is_like(out, x), "Gate's operands agree");
}

void Gate::run(DryDevice& device) const { device.count_launch(bytes(x, gate, out)); }

void GateBackward::check() const {
  expect(is_real(x) && is_like(gate, x) && is_like(out_gradient, x) && is_like(x_gradient, x) &&
             is_like(gate_gradient, x),
         "GateBackward's operands agree");
}

void GateBackward::run(DryDevice& device) const {
  device.count_launch(bytes(x, gate, out_gradient, x_gradient, gate_gradient));
}

}  // namespace megalith
